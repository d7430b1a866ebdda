#include "daemon/handover/offer_table.h"

#include "absl/strings/str_cat.h"

namespace npulink::daemon {
namespace {

constexpr size_t kMaxClaims = 65536;
constexpr size_t kRememberedFailures = 4096;
constexpr std::chrono::minutes kFailureLife{10};

}  // namespace

void OfferTable::Offer(const v1::OfferTerms& terms, std::shared_ptr<OfferedBlocks> blocks,
                       std::chrono::milliseconds lease, OnHeld on_held) {
  const uint64_t id = terms.id();
  const Key key(blocks->endpoint(), terms.key());
  if (id == 0 || offers_.contains(id)) {
    return blocks->End(absl::InvalidArgumentError("the offer's id is taken"));
  }
  if (keys_.contains(key)) {
    return blocks->End(absl::AlreadyExistsError("the endpoint has a live offer under this key"));
  }
  const Failure* const earlier = FailureOf(key);
  LiveOffer& offer =
      offers_[id] = {key, std::move(blocks), std::move(on_held), Turns(terms.claimants())};
  offer.turns.Release(earlier == nullptr ? 0 : earlier->releases);
  if (reservations_.contains(key)) offer.on_held(true);
  StartLease(id, lease);
  ++offer_count_;
  keys_[key] = id;
  failures_.erase(key);
  EndIfOver(id);
  if (const auto early = early_.extract(key)) {
    for (const ClaimId& claim : early.mapped()) Attach(claim, id);
  }
}

void OfferTable::StartLease(uint64_t id, std::chrono::milliseconds lease) {
  LiveOffer& offer = offers_.at(id);
  offer.expiry = absl::OkStatus();
  offer.lease = loop_.After(lease, [this, id, lease] {
    LiveOffer& late = offers_.at(id);
    late.expiry = absl::DeadlineExceededError(absl::StrCat(
        "the offer's lease of ", lease.count(), " ms has expired, with ", late.turns.Describe()));
    if (!reservations_.contains(late.key)) End(id, absl::Status(late.expiry));
  });
}

absl::Status OfferTable::Advance(const v1::Call::Advance& advance) {
  const auto offer = offers_.find(advance.offer());
  if (offer == offers_.end()) return absl::NotFoundError("the offer has ended");
  if (advance.lease_ms() != 0)
    StartLease(advance.offer(), std::chrono::milliseconds(advance.lease_ms()));
  const absl::StatusOr<bool> changed = offer->second.blocks->Advance(advance);
  // Its owner does not wait for this call's result.
  if (!changed.ok()) End(advance.offer(), changed.status());
  if (!changed.value_or(false)) return changed.status();
  const std::string state = offer->second.blocks->State();
  for (const ClaimId& id : offer->second.claims)
    claims_.at(id).respond(state, ReplyKind::kProgress);
  return absl::OkStatus();
}

void OfferTable::EndIfOver(uint64_t offer) {
  if (const std::optional<absl::Status> outcome = offers_.at(offer).turns.Outcome())
    End(offer, *outcome);
}

void OfferTable::End(uint64_t offer, const absl::Status& outcome) {
  auto entry = offers_.extract(offer);
  if (entry.empty()) return;
  const LiveOffer& ended = entry.mapped();
  --offer_count_;
  keys_.erase(ended.key);
  ended.blocks->End(outcome);
  EndWaiting(ended.key, outcome);
  if (!outcome.ok()) Remember(ended.key, outcome);
  // A claim outlasts the offer's success only if a release has taken its turn.
  const absl::Status failure =
      outcome.ok() ? absl::CancelledError("the offer was released") : outcome;
  for (const ClaimId& id : ended.claims) EndClaim(id, failure);
}

void OfferTable::Release(uint64_t channel, uint32_t endpoint, const std::string& key) {
  const Key place(endpoint, key);
  if (const auto offer = keys_.find(place); offer != keys_.end()) {
    offers_.at(offer->second).turns.Release(1);
    return EndIfOver(offer->second);
  }
  EndWaiting(place, ReleasedUnclaimed(), channel);
  const Failure* const earlier = FailureOf(place);
  // Each rank of a decode may release, and those after the offer's end must not count for the next.
  if ((earlier != nullptr && earlier->releases == 0) || key.size() > kv::kMaxKeyBytes) return;
  if (earlier == nullptr) Remember(place, ReleasedUnclaimed());
  ++failures_[place].releases;
}

void OfferTable::Reject(uint32_t endpoint, const std::string& key) {
  const Key place(endpoint, key);
  const absl::Status rejected =
      absl::CancelledError("the key was rejected by the end that was to offer");
  if (const auto offer = keys_.find(place); offer != keys_.end())
    return End(offer->second, rejected);
  EndWaiting(place, rejected);
  if (key.size() <= kv::kMaxKeyBytes) Remember(place, rejected);
}

void OfferTable::Reserve(ClaimId id, uint32_t endpoint, const std::string& key, Respond respond) {
  const Key place(endpoint, key);
  absl::Status refusal;
  if (key.size() > kv::kMaxKeyBytes) {
    refusal = absl::InvalidArgumentError("the reservation is malformed");
  } else if (reservation_count_ >= kMaxClaims) {
    refusal = absl::ResourceExhaustedError(
        absl::StrCat("the offering process has ", kMaxClaims, " reservations; try again later"));
  } else if (const Failure* const failure = FailureOf(place);
             failure != nullptr && failure->releases == 0) {
    refusal = failure->outcome;
  }
  if (!refusal.ok()) return respond(refusal, ReplyKind::kLast);
  reservations_[place][id] = std::move(respond);
  ++reservation_count_;
  if (const auto offer = keys_.find(place); offer != keys_.end())
    offers_.at(offer->second).on_held(true);
}

void OfferTable::Unreserve(ClaimId id, uint32_t endpoint, const std::string& key) {
  const Key place(endpoint, key);
  const auto held = reservations_.find(place);
  if (held == reservations_.end()) return;
  reservation_count_ -= held->second.erase(id);
  if (!held->second.empty()) return;
  reservations_.erase(held);
  const auto found = keys_.find(place);
  if (found == keys_.end()) return;
  LiveOffer& offer = offers_.at(found->second);
  offer.expiry.ok() ? offer.on_held(false) : End(found->second, absl::Status(offer.expiry));
}

void OfferTable::EndWaiting(const Key& key, const absl::Status& outcome,
                            std::optional<uint64_t> channel) {
  const ClaimId first(channel.value_or(0), 0);
  const ClaimId last(channel.value_or(UINT64_MAX), UINT64_MAX);
  if (const auto held = reservations_.find(key); held != reservations_.end()) {
    auto& calls = held->second;
    for (auto call = calls.lower_bound(first); call != calls.end() && call->first <= last;
         call = calls.erase(call)) {
      --reservation_count_;
      outcome.ok() ? call->second(std::string(), ReplyKind::kLast)
                   : call->second(outcome, ReplyKind::kLast);
    }
    if (calls.empty()) reservations_.erase(held);
  }
  if (const auto early = early_.find(key); early != early_.end()) {
    for (const ClaimId& claim :
         std::vector(early->second.lower_bound(first), early->second.upper_bound(last))) {
      EndClaim(claim, outcome);
    }
  }
}

const OfferTable::Failure* OfferTable::FailureOf(const Key& key) const {
  const auto found = failures_.find(key);
  return found != failures_.end() && loop_.Now() - found->second.time < kFailureLife
             ? &found->second
             : nullptr;
}

void OfferTable::Sweep() {
  for (auto next = offers_.begin(); next != offers_.end();) {
    const auto& [id, offer] = *next++;
    if (const absl::Status lost = offer.blocks->CheckHeld(); !lost.ok()) End(id, lost);
  }
}

std::string OfferTable::Awaited(uint64_t offer) const {
  const auto found = offers_.find(offer);
  if (found == offers_.end()) return "it has ended, and waits for its transfers to let go";
  const LiveOffer& live = found->second;
  const std::string unready = live.blocks->Unready();
  return absl::StrCat(live.turns.Awaited(), unready.empty() ? "" : ", with ", unready,
                      reservations_.contains(live.key) ? "; a decode has reserved it" : "");
}

void OfferTable::ForEachEarlyClaim(
    absl::FunctionRef<void(const std::string&, uint32_t, driver::Clock::time_point)> visit) const {
  for (const auto& [key, ids] : early_) {
    for (const ClaimId& id : ids)
      visit(key.second, claims_.at(id).terms.rank(), claims_.at(id).since);
  }
}

void OfferTable::EndAll(const absl::Status& reason) {
  while (!offers_.empty()) End(offers_.begin()->first, reason);
  while (!reservations_.empty()) EndWaiting(Key(reservations_.begin()->first), reason);
  while (!claims_.empty()) {
    const ClaimId id = claims_.begin()->first;
    EndClaim(id, reason);
    HangUp(id, reason);
  }
}

void OfferTable::Claim(ClaimId id, uint32_t endpoint, const v1::Call::Claim& claim,
                       const absl::Status& may_wait, Respond respond) {
  const Key key(endpoint, claim.key());
  absl::Status refusal;
  if (claim.key().size() > kv::kMaxKeyBytes || claim.parts() == 0 || claims_.contains(id)) {
    refusal = absl::InvalidArgumentError("the claim is malformed");
  } else if (claims_.size() >= kMaxClaims) {
    refusal = absl::ResourceExhaustedError(
        absl::StrCat("the offering process has ", kMaxClaims, " claims; try again later"));
  } else if (!keys_.contains(key) && !early_.contains(key)) {
    refusal = may_wait;
  }
  if (!refusal.ok()) return respond(refusal, ReplyKind::kLast);

  claims_[id] = {key, claim, std::move(respond), loop_.Now()};
  ++claim_count_;
  if (const auto offer = keys_.find(key); offer != keys_.end()) return Attach(id, offer->second);
  if (const Failure* const failure = FailureOf(key); failure != nullptr && failure->releases == 0)
    return EndClaim(id, failure->outcome);
  early_[key].insert(id);
}

void OfferTable::Attach(ClaimId id, uint64_t offer_id) {
  LiveOffer& offer = offers_.at(offer_id);
  LiveClaim& claim = claims_.at(id);
  if (const absl::Status begun = offer.turns.Begin(claim.terms); !begun.ok())
    return EndClaim(id, begun);
  offer.claims.insert(id);
  claim.offer = offer_id;
  {
    const base::Lock lock(mutex_);
    readable_[id] = offer.blocks;
  }
  claim.respond(offer.blocks->State(), ReplyKind::kProgress);
}

void OfferTable::HangUp(ClaimId id, const absl::Status& result) {
  const auto entry = claims_.extract(id);
  if (entry.empty()) return;
  const LiveClaim& claim = entry.mapped();
  --claim_count_;
  StopWaiting(id, claim.key);
  {
    const base::Lock lock(mutex_);
    readable_.erase(id);
  }
  if (claim.offer == 0) return;
  LiveOffer& offer = offers_.at(claim.offer);
  offer.claims.erase(id);
  offer.turns.End(claim.terms, result);
  EndIfOver(claim.offer);
}

void OfferTable::EndClaim(ClaimId id, const absl::Status& failure) {
  LiveClaim& claim = claims_.at(id);
  if (claim.respond == nullptr) return;
  StopWaiting(id, claim.key);
  claim.offer = 0;
  std::exchange(claim.respond, nullptr)(failure, ReplyKind::kLast);
}

void OfferTable::StopWaiting(ClaimId id, const Key& key) {
  const auto early = early_.find(key);
  if (early == early_.end()) return;
  early->second.erase(id);
  if (early->second.empty()) early_.erase(early);
}

void OfferTable::Remember(const Key& key, const absl::Status& outcome) {
  const driver::Clock::time_point now = loop_.Now();
  failures_[key] = {outcome, now};
  failure_order_.emplace_back(key, now);
  if (failure_order_.size() <= kRememberedFailures) return;
  const auto& [oldest, time] = failure_order_.front();
  if (const auto found = failures_.find(oldest);
      found != failures_.end() && found->second.time == time) {
    failures_.erase(found);
  }
  failure_order_.pop_front();
}

std::shared_ptr<OfferedBlocks> OfferTable::OfferedTo(ClaimId id) const {
  const base::Lock lock(mutex_);
  const auto found = readable_.find(id);
  return found == readable_.end() ? nullptr : found->second;
}

}  // namespace npulink::daemon
