#include "daemon/desk/offer_table.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/ipc/status_macros.h"

namespace npulink::daemon {
namespace {

constexpr size_t kMaxOfferKeyBytes = 512;
constexpr size_t kMaxDescriptionBytes = 2048;
constexpr size_t kMaxClaims = 65536;
constexpr size_t kRememberedFailures = 4096;
constexpr std::chrono::minutes kFailureLife{10};

absl::Status NoSuchClaim() { return absl::CancelledError("the claim is over"); }

// What becomes of an offer when a claim on it ends unfinished.
absl::Status OutcomeAfter(const absl::Status& claim) {
  if (absl::IsAborted(claim) || absl::IsUnavailable(claim)) {
    return {claim.code(), absl::StrCat("a rank that claimed the offer is gone: ", claim.message())};
  }
  return absl::CancelledError(absl::StrCat("a claim on the offer has failed: ", claim.message()));
}

}  // namespace

absl::Status OfferTable::CheckOffer(const v1::OfferTerms& terms, const Offered& offered) const {
  ASSIGN_OR_RETURN(const std::vector<ipc::Part> caches, ipc::DecodeSelection(offered.selection));
  const auto is_whole = [&](const ipc::Part& cache) {
    constexpr uint32_t kWhole = ipc::PartHeader::kAllTensors | ipc::PartHeader::kWholeBlocks;
    return cache.header.kind == ipc::PartKind::kBlocks && cache.header.flags == kWhole &&
           cache.header.stride == 0 && cache.header.tensor_count % offered.layers == 0;
  };
  if (terms.id() == 0 || offers_.contains(terms.id()) || terms.key().size() > kMaxOfferKeyBytes ||
      terms.description().size() > kMaxDescriptionBytes || offered.layers == 0 ||
      !std::ranges::all_of(caches, is_whole)) {
    return absl::InvalidArgumentError("the offer is malformed");
  }
  if (keys_.contains({offered.scope.endpoint, terms.key()})) {
    return absl::AlreadyExistsError("the endpoint has a live offer under this key");
  }
  return offered.side->CheckHeld();
}

void OfferTable::Offer(const v1::OfferTerms& terms, std::shared_ptr<Offered> offered,
                       std::chrono::milliseconds lease) {
  if (const absl::Status refusal = CheckOffer(terms, *offered); !refusal.ok()) {
    return offered->side->End(refusal);
  }
  const uint64_t id = terms.id();
  const Key key(offered->scope.endpoint, terms.key());
  LiveOffer& offer = offers_[id] = {key, terms.description(), std::move(offered)};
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
  Offered& offered = *offer->second.offered;
  offered.ready_layers = std::clamp(advance.layers(), offered.ready_layers.load(), offered.layers);
  for (const auto& [rank, id] : offer->second.claims) {
    if (const auto claim = claims_.find(id); claim != claims_.end()) TellWatcher(claim->second);
  }
  return absl::OkStatus();
}

void OfferTable::End(uint64_t offer, const absl::Status& outcome) {
  auto entry = offers_.extract(offer);
  if (entry.empty()) return;
  LiveOffer& ended = entry.mapped();
  --offer_count_;
  keys_.erase(ended.key);
  if (!outcome.ok()) Remember(ended.key, outcome);
  const std::shared_ptr<Side>& side = ended.offered->side;
  side->Revoke(outcome.ok() ? NoSuchClaim() : outcome);
  side->End(outcome);
  for (const auto& [rank, id] : ended.claims) EndClaim(id, outcome);
  // Claims that keep to the protocol have no read left when they finish.
  if (outcome.ok() && side.use_count() == 1) return;
  for (driver::Callback& stop : ended.stop_reads) stop();
}

void OfferTable::Sweep() {
  for (auto next = offers_.begin(); next != offers_.end();) {
    const auto& [id, offer] = *next++;
    if (const absl::Status lost = offer.offered->side->CheckHeld(); !lost.ok()) End(id, lost);
  }
}

void OfferTable::EndAll(const absl::Status& reason) {
  while (!offers_.empty()) End(offers_.begin()->first, reason);
  while (!claims_.empty()) HangUp(claims_.begin()->first, reason);
}

void OfferTable::Claim(ClaimId id, uint32_t endpoint, const v1::Call::Claim& claim,
                       const absl::Status& may_wait, driver::Callback stop_reads, Answer answer) {
  if (claim.key().size() > kMaxOfferKeyBytes || claim.parts() == 0 || claims_.contains(id)) {
    return answer(absl::InvalidArgumentError("the claim is malformed"));
  }
  if (claims_.size() >= kMaxClaims) {
    return answer(absl::ResourceExhaustedError(
        absl::StrCat("the offering process has ", kMaxClaims, " claims; try again later")));
  }
  const Key key(endpoint, claim.key());
  if (!may_wait.ok() && !keys_.contains(key) && !early_.contains(key)) return answer(may_wait);
  claims_[id] = {key, claim, std::move(stop_reads), std::move(answer)};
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
  offer.stop_reads.push_back(std::move(claim.stop_reads));
  claim.offer = offer_id;
  {
    const std::lock_guard lock(mutex_);
    readable_[id] = offer.offered;
  }
  TellWatcher(claim);
}

void OfferTable::Watch(ClaimId id, uint32_t layers, Answer answer) {
  const auto found = claims_.find(id);
  if (found == claims_.end()) return answer(NoSuchClaim());
  LiveClaim& claim = found->second;
  if (claim.answer == nullptr) return answer(claim.result);
  if (claim.watcher != nullptr) return answer(absl::AlreadyExistsError("the claim is watched"));
  claim.watcher = std::move(answer);
  claim.watched_layers = layers;
  TellWatcher(claim);
}

void OfferTable::TellWatcher(LiveClaim& claim) {
  if (claim.watcher == nullptr || claim.offer == 0) return;
  const LiveOffer& offer = offers_.at(claim.offer);
  v1::Reply reply;
  reply.set_ready_layers(offer.offered->ready_layers);
  if (reply.ready_layers() < claim.watched_layers) return;
  if (claim.watched_layers == 0) reply.set_value(offer.description);
  std::exchange(claim.watcher, nullptr)(reply);
}

absl::Status OfferTable::Finish(ClaimId id, const absl::Status& result) {
  const auto found = claims_.find(id);
  if (found == claims_.end()) return NoSuchClaim();
  if (found->second.answer == nullptr) return found->second.result;
  const uint64_t offer_id = found->second.offer;
  EndClaim(id, result);
  if (offer_id == 0) return absl::OkStatus();
  LiveOffer& offer = offers_.at(offer_id);
  if (!result.ok()) {
    End(offer_id, OutcomeAfter(result));
  } else if (++offer.finished == offer.parts) {
    End(offer_id, absl::OkStatus());
  }
  return absl::OkStatus();
}

void OfferTable::HangUp(ClaimId id, const absl::Status& reason) {
  Finish(id, reason.ok() ? NoSuchClaim() : reason).IgnoreError();
  claim_count_ -= claims_.erase(id);
  const std::lock_guard lock(mutex_);
  readable_.erase(id);
}

void OfferTable::EndClaim(ClaimId id, const absl::Status& result) {
  const auto found = claims_.find(id);
  if (found == claims_.end() || found->second.answer == nullptr) return;
  LiveClaim& claim = found->second;
  if (const auto early = early_.find(claim.key); early != early_.end()) {
    early->second.erase(id);
    if (early->second.empty()) early_.erase(early);
  }
  claim.result = result.ok() ? NoSuchClaim() : result;
  if (claim.watcher != nullptr) std::exchange(claim.watcher, nullptr)(claim.result);
  std::exchange(claim.answer,
                nullptr)(result.ok() ? v1::Reply() : absl::StatusOr<v1::Reply>(result));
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

std::shared_ptr<const Offered> OfferTable::OfferedTo(ClaimId id) const {
  const std::lock_guard lock(mutex_);
  const auto found = readable_.find(id);
  return found == readable_.end() ? nullptr : found->second;
}

}  // namespace npulink::daemon
