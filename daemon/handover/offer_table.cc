#include "daemon/handover/offer_table.h"

#include "absl/strings/str_cat.h"

namespace npulink::daemon {
namespace {

constexpr size_t kMaxOfferKeyBytes = 512;
constexpr size_t kMaxClaims = 65536;
constexpr size_t kRememberedFailures = 4096;
constexpr std::chrono::minutes kFailureLife{10};

// This becomes of an offer when a claim on it ends unfinished.
absl::Status OutcomeAfter(const absl::Status& claim) {
  if (absl::IsAborted(claim) || absl::IsUnavailable(claim)) {
    return {claim.code(), absl::StrCat("a rank that claimed the offer is gone: ", claim.message())};
  }
  return absl::CancelledError(absl::StrCat("a claim on the offer has failed: ", claim.message()));
}

std::string StateOf(const OfferedBlocks& blocks, bool is_first) {
  v1::OfferState state;
  state.set_ready_layers(blocks.ready_layers());
  for (int cache = 0; is_first && cache < blocks.table().layouts().size(); ++cache) {
    v1::OfferState::Cache& described = *state.add_caches();
    *described.mutable_layout() = blocks.table().layouts()[cache];
    described.set_blocks(blocks.table().blocks(cache));
  }
  return state.SerializeAsString();
}

}  // namespace

void OfferTable::Offer(const v1::OfferTerms& terms, std::shared_ptr<OfferedBlocks> blocks,
                       std::chrono::milliseconds lease, OnHeld on_held) {
  const uint64_t id = terms.id();
  const Key key(blocks->table().endpoint(), terms.key());
  if (id == 0 || offers_.contains(id)) {
    return blocks->End(absl::InvalidArgumentError("the offer's id is taken"));
  }
  if (keys_.contains(key)) {
    return blocks->End(absl::AlreadyExistsError("the endpoint has a live offer under this key"));
  }
  if (const Failure* const failure = FailureOf(key);
      failure != nullptr && failure->ends_next_offer) {
    failures_[key].ends_next_offer = false;
    return blocks->End(failure->outcome);
  }
  blocks->SetReady(terms.ready_layers());
  LiveOffer& offer = offers_[id] = {key, std::move(blocks), std::move(on_held)};
  if (reservations_.contains(key)) offer.on_held(true);
  StartLease(id, lease);
  ++offer_count_;
  keys_[key] = id;
  failures_.erase(key);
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
        "the offer's lease of ", lease.count(), " ms has expired, with ",
        late.parts == 0 ? "no claim"
                        : absl::StrCat(late.finished, " of ", late.parts, " claims done")));
    if (!reservations_.contains(late.key)) End(id, absl::Status(late.expiry));
  });
}

absl::Status OfferTable::Advance(const v1::Call::Advance& advance) {
  const auto offer = offers_.find(advance.offer());
  if (offer == offers_.end()) return absl::NotFoundError("the offer has ended");
  if (advance.lease_ms() != 0)
    StartLease(advance.offer(), std::chrono::milliseconds(advance.lease_ms()));
  OfferedBlocks& blocks = *offer->second.blocks;
  if (advance.layers() <= blocks.ready_layers()) return absl::OkStatus();
  blocks.SetReady(advance.layers());
  for (const auto& [rank, id] : offer->second.claims) {
    const auto claim = claims_.find(id);
    if (claim == claims_.end() || claim->second.offer != advance.offer()) continue;
    claim->second.respond(StateOf(blocks, /*is_first=*/false), ReplyKind::kProgress);
  }
  return absl::OkStatus();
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
  // Only a claim that keeps the offer can outlast its success.
  const absl::Status failure =
      outcome.ok() ? absl::CancelledError("the offer was released") : outcome;
  for (const auto& [rank, id] : ended.claims) {
    const auto claim = claims_.find(id);
    if (claim != claims_.end() && claim->second.offer == offer) EndClaim(id, failure);
  }
}

void OfferTable::Release(uint32_t endpoint, const std::string& key) {
  const Key place(endpoint, key);
  const absl::Status released = absl::CancelledError("the offer was released without a claim");
  if (const auto offer = keys_.find(place); offer != keys_.end()) {
    return End(offer->second, offers_.at(offer->second).served ? absl::OkStatus() : released);
  }
  EndWaiting(place, released);
  // Each rank of a decode may release, and only the first must count.
  if (FailureOf(place) != nullptr || key.size() > kMaxOfferKeyBytes) return;
  Remember(place, released);
  failures_[place].ends_next_offer = true;
}

void OfferTable::Reject(uint32_t endpoint, const std::string& key) {
  const Key place(endpoint, key);
  const absl::Status rejected =
      absl::CancelledError("the key was rejected by the end that was to offer");
  if (const auto offer = keys_.find(place); offer != keys_.end())
    return End(offer->second, rejected);
  EndWaiting(place, rejected);
  if (key.size() <= kMaxOfferKeyBytes) Remember(place, rejected);
}

void OfferTable::Reserve(uint64_t id, uint32_t endpoint, const std::string& key, Respond respond) {
  const Key place(endpoint, key);
  absl::Status refusal;
  if (key.size() > kMaxOfferKeyBytes) {
    refusal = absl::InvalidArgumentError("the reservation is malformed");
  } else if (reservation_count_ >= kMaxClaims) {
    refusal = absl::ResourceExhaustedError(
        absl::StrCat("the offering process has ", kMaxClaims, " reservations; try again later"));
  } else if (const Failure* const failure = FailureOf(place)) {
    refusal = failure->outcome;
  }
  if (!refusal.ok()) return respond(refusal, ReplyKind::kLast);
  reservations_[place][id] = std::move(respond);
  ++reservation_count_;
  if (const auto offer = keys_.find(place); offer != keys_.end())
    offers_.at(offer->second).on_held(true);
}

void OfferTable::Unreserve(uint64_t id, uint32_t endpoint, const std::string& key) {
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

void OfferTable::EndWaiting(const Key& key, const absl::Status& outcome) {
  if (auto held = reservations_.extract(key)) {
    reservation_count_ -= held.mapped().size();
    for (auto& [id, respond] : held.mapped()) {
      outcome.ok() ? respond(std::string(), ReplyKind::kLast) : respond(outcome, ReplyKind::kLast);
    }
  }
  if (const auto early = early_.extract(key)) {
    for (const ClaimId& claim : early.mapped()) EndClaim(claim, outcome);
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
  if (claim.key().size() > kMaxOfferKeyBytes || claim.parts() == 0 || claims_.contains(id)) {
    refusal = absl::InvalidArgumentError("the claim is malformed");
  } else if (claims_.size() >= kMaxClaims) {
    refusal = absl::ResourceExhaustedError(
        absl::StrCat("the offering process has ", kMaxClaims, " claims; try again later"));
  } else if (!keys_.contains(key) && !early_.contains(key)) {
    refusal = may_wait;
  }
  if (!refusal.ok()) return respond(refusal, ReplyKind::kLast);

  claims_[id] = {key, claim, std::move(respond)};
  ++claim_count_;
  if (const auto offer = keys_.find(key); offer != keys_.end()) return Attach(id, offer->second);
  if (const Failure* const failure = FailureOf(key)) return EndClaim(id, failure->outcome);
  early_[key].insert(id);
}

void OfferTable::Attach(ClaimId id, uint64_t offer_id) {
  LiveOffer& offer = offers_.at(offer_id);
  LiveClaim& claim = claims_.at(id);
  const v1::Call::Claim& terms = claim.terms;
  if (offer.parts != 0 && (offer.tp_size != terms.tp_size() || offer.parts != terms.parts())) {
    return EndClaim(id, absl::InvalidArgumentError(absl::StrCat(
                            "tp_size is ", terms.tp_size(), " here, but the offer is claimed by ",
                            "a rank with tp_size ", offer.tp_size, " or with other sources")));
  }
  if (offer.claims.size() == terms.parts() || !offer.claims.emplace(terms.tp_rank(), id).second) {
    return EndClaim(id, absl::InvalidArgumentError(absl::StrCat(
                            "the share of tp_rank ", terms.tp_rank(), " is claimed already")));
  }
  offer.tp_size = terms.tp_size();
  offer.parts = terms.parts();
  claim.offer = offer_id;
  {
    const base::Lock lock(mutex_);
    readable_[id] = offer.blocks;
  }
  claim.respond(StateOf(*offer.blocks, /*is_first=*/true), ReplyKind::kProgress);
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
  if (claim.terms.keep()) {
    offer.claims.erase(claim.terms.tp_rank());
    offer.served |= result.ok();
  } else if (!result.ok()) {
    End(claim.offer, OutcomeAfter(result));
  } else if (++offer.finished == offer.parts) {
    End(claim.offer, absl::OkStatus());
  }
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
