// Who sends which slice of a hand-over, from the declared layouts alone. It does no I/O.
//
// Rank r of n stands for the stretch [r/n, (r+1)/n) of the model's heads. Two ranks take part in
// each other's hand-overs if their stretches meet. That covers every head of a claim, and lets each
// offer know its claims from any one of them.

#ifndef NPULINK_CLIENT_CORE_HEAD_PLAN_H_
#define NPULINK_CLIENT_CORE_HEAD_PLAN_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "client/core/region_table.h"
#include "npulink/hand_over.h"
#include "npulink/v1/call.pb.h"

namespace npulink::internal {

struct Interval {
  uint32_t size() const { return end - begin; }

  uint32_t begin = 0;
  uint32_t end = 0;
};

// The ranks of `other_size` whose stretches meet this one's.
Interval RanksMeeting(uint32_t rank, uint32_t size, uint32_t other_size);

// Some bytes of every row of a block.
struct Cut {
  uint64_t row_bytes = 0;
  uint64_t offset = 0;
  uint64_t length = 0;
};

// What one source sends of one cache.
struct Slice {
  uint32_t cache = 0;
  Cut source;
  Cut destination;
};

uint64_t BlockBytes(const KvLayout& layout);
// What a block holds, in words. Layouts give the same text if their whole blocks are
// interchangeable.
std::string FormatOf(const KvLayout& layout);

// All of these name the field that is wrong. The first two are for either end's own options.
absl::Status CheckContents(const KvLayout& layout, const RegionTable::CacheShape& shape);
absl::Status CheckHandOver(const std::string& key, absl::Span<const KvCache> caches,
                           absl::Span<const uint64_t> blocks, const RegionTable& regions,
                           uint32_t endpoint);
absl::Status CheckClaim(const ClaimOptions& claim);
absl::Status CheckOffered(const ClaimOptions& claim, uint32_t source_rank,
                          const v1::OfferDescription& offered);

v1::OfferDescription Describe(const OfferOptions& offer);

// For each rank of RanksMeeting, in order. A head that several hold comes from the first.
std::vector<std::vector<Slice>> PlanSlices(const ClaimOptions& claim);

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_HEAD_PLAN_H_
