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
                       std::chrono::milliseconds lease) {
  const uint64_t id = terms.id();
  const Key key(blocks->table().endpoint(), terms.key());
  if (id == 0 || offers_.contains(id)) {
    return blocks->End(absl::InvalidArgumentError("the offer's id is taken"));
  }
  if (keys_.contains(key)) {
    return blocks->End(absl::AlreadyExistsError("the endpoint has a live offer under this key"));
  }
  blocks->SetReady(terms.ready_layers());
  LiveOffer& offer = offers_[id] = {key, std::move(blocks)};
  offer.lease = loop_.After(lease, [this, id, lease] {
    const LiveOffer& late = offers_.at(id);
    End(id,
        absl::DeadlineExceededError(absl::StrCat(
            "the offer's lease of ", lease.count(), " ms has expired, with ",
            late.parts == 0 ? "no claim"
                            : absl::StrCat(late.finished, " of ", late.parts, " claims done"))));
  });
  ++offer_count_;
  keys_[key] = id;
  failures_.erase(key);
  if (const auto early = early_.extract(key)) {
    for (const ClaimId& claim : early.mapped()) Attach(claim, id);
  }
}

absl::Status OfferTable::Advance(const v1::Call::Advance& advance) {
  const auto offer = offers_.find(advance.offer());
  if (offer == offers_.end()) return absl::NotFoundError("the offer has ended");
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
  if (outcome.ok()) return;
  Remember(ended.key, outcome);
  for (const auto& [rank, id] : ended.claims) {
    const auto claim = claims_.find(id);
    if (claim != claims_.end() && claim->second.offer == offer) EndClaim(id, outcome);
  }
}

void OfferTable::Sweep() {
  for (auto next = offers_.begin(); next != offers_.end();) {
    const auto& [id, offer] = *next++;
    if (const absl::Status lost = offer.blocks->CheckHeld(); !lost.ok()) End(id, lost);
  }
}

void OfferTable::EndAll(const absl::Status& reason) {
  while (!offers_.empty()) End(offers_.begin()->first, reason);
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
  const auto failure = failures_.find(key);
  if (failure != failures_.end() && loop_.Now() - failure->second.time < kFailureLife) {
    return EndClaim(id, failure->second.outcome);
  }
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
  if (!result.ok()) {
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
