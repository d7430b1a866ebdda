// Works out, from the declared layouts alone, which source sends which bytes of a claim.

#ifndef NPULINK_DAEMON_HANDOVER_CLAIM_PLAN_H_
#define NPULINK_DAEMON_HANDOVER_CLAIM_PLAN_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "daemon/handover/block_table.h"

namespace npulink::daemon {

// These are the two selections of one pull. Both are empty if there is nothing to move.
struct PullPlan {
  std::vector<uint64_t> source;
  std::vector<uint64_t> destination;
};

// A source is known by its place in the claim's list. The plan borrows the terms and the table.
class ClaimPlan {
 public:
  ClaimPlan(const v1::ClaimTerms& claim, const BlockTable& table);

  // These are the sources to call, stage by stage.
  std::vector<uint32_t> Sources() const;
  // So many ranks of this side call that source.
  uint32_t RanksClaiming(uint32_t source) const;

  // An error names the field in which the offer differs from the claim. The other methods take
  // only states that have passed the first.
  absl::Status Check(uint32_t source, const v1::OfferState& offered) const;
  // There is a state for each of Sources.
  absl::Status CheckLayers(absl::Span<const v1::OfferState* const> offered) const;

  // The result moves what is ready `now`, and was not `before`, which may be null.
  PullPlan Next(uint32_t source, const v1::OfferState* before, const v1::OfferState& now) const;
  // This says whether the claim needs no more of the source than is ready.
  bool IsAll(uint32_t source, const v1::OfferState& now) const;

 private:
  // One source sends this of one cache. The layers are counted as the source counts them.
  struct Share {
    kv::Interval heads;
    kv::Interval layers;
  };

  std::optional<Share> ShareOf(uint32_t source, int cache, const v1::KvLayout& offered) const;
  absl::Status CheckBlocks(int cache, const v1::OfferState& offered) const;

  const v1::ClaimTerms& claim_;
  const BlockTable& table_;
  const v1::KvLayout& first_;
  // The sources have so many ranks in a stage, and this end calls these of them.
  const uint32_t tp_size_;
  const kv::Interval tp_ranks_;
};

// The result says what a claim with no pull under way waits for.
std::string AwaitedOf(const v1::OfferState& offered);

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_HANDOVER_CLAIM_PLAN_H_
