#include "daemon/handover/turns.h"

#include "absl/strings/str_cat.h"
#include "daemon/stats/reason.h"

namespace npulink::daemon {

absl::Status ReleasedUnclaimed() {
  return absl::CancelledError("the offer was released without a claim");
}

absl::Status Turns::Begin(const v1::Call::Claim& claim) {
  const Shardings::key_type key(claim.tp_size(), claim.parts());
  std::map<uint32_t, Rank>& ranks = shardings_[key];
  const bool is_first = ranks.empty();
  ++ranks[claim.rank()].begun;
  if (ranks.size() <= claim.parts() && Begun() <= claimants_) return absl::OkStatus();

  if (--ranks[claim.rank()].begun == 0) ranks.erase(claim.rank());
  if (!is_first) {
    return absl::InvalidArgumentError(
        absl::StrCat("the share of rank ", claim.rank(),
                     " is claimed already, and the offer's claimants is ", claimants_));
  }
  shardings_.erase(key);
  return absl::InvalidArgumentError(absl::StrCat(
      "tp_size is ", claim.tp_size(), " here, but the offer is claimed by a rank with tp_size ",
      shardings_.begin()->first.first, " or with other sources"));
}

void Turns::End(const v1::Call::Claim& claim, const absl::Status& result) {
  const auto sharding = shardings_.find({claim.tp_size(), claim.parts()});
  Rank& rank = sharding->second.at(claim.rank());
  if (claim.keep()) {
    served_ |= result.ok();
    if (--rank.begun == 0) sharding->second.erase(claim.rank());
    if (sharding->second.empty()) shardings_.erase(sharding);
    return;
  }
  ++rank.ended;
  if (result.ok() || !first_failure_.ok()) return;
  first_failure_ =
      absl::IsAborted(result) || absl::IsUnavailable(result)
          ? absl::Status(result.code(),
                         absl::StrCat("a rank that claimed the offer is gone: ", result.message()))
          : CausedBy(absl::CancelledError(
                         absl::StrCat("a claim on the offer has failed: ", result.message())),
                     result);
}

uint64_t Turns::Begun() const {
  uint64_t claimants = 0;
  for (const auto& [key, ranks] : shardings_) {
    claimants += std::ranges::max_element(ranks, {}, [](const auto& rank) {
                   return rank.second.begun;
                 })->second.begun;
  }
  return claimants;
}

uint64_t Turns::Ended() const {
  uint64_t claimants = 0;
  for (const auto& [key, ranks] : shardings_) {
    if (ranks.size() < key.second) continue;
    claimants += std::ranges::min_element(ranks, {}, [](const auto& rank) {
                   return rank.second.ended;
                 })->second.ended;
  }
  return claimants;
}

std::optional<absl::Status> Turns::Outcome() const {
  // The other ranks of an only claimant have no use for their shares after a failure.
  if (claimants_ == 1 && !first_failure_.ok()) return first_failure_;
  const uint64_t ended = Ended();
  if (ended + released_ < claimants_) return std::nullopt;
  return ended > 0 || served_ ? first_failure_ : ReleasedUnclaimed();
}

std::string Turns::Describe() const {
  if (shardings_.empty()) return "no claim";
  uint64_t ended = 0;
  for (const auto& [key, ranks] : shardings_) {
    for (const auto& [index, rank] : ranks) ended += rank.ended;
  }
  return absl::StrCat(ended, " of ", uint64_t{shardings_.begin()->first.second} * claimants_,
                      " claims done");
}

std::string Turns::Awaited() const {
  if (shardings_.empty()) return "waits for a claim";
  for (const auto& [key, ranks] : shardings_) {
    for (const auto& [index, rank] : ranks) {
      if (rank.ended < rank.begun)
        return absl::StrCat("rank ", index, " is claiming; ", Describe());
    }
  }
  return absl::StrCat("waits for more claims; ", Describe());
}

}  // namespace npulink::daemon
