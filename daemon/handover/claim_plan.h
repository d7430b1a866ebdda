// Works out, from the declared layouts alone, which source sends which bytes of a claim.

#ifndef NPULINK_DAEMON_HANDOVER_CLAIM_PLAN_H_
#define NPULINK_DAEMON_HANDOVER_CLAIM_PLAN_H_

#include <array>
#include <cstdint>
#include <vector>

#include "daemon/handover/block_table.h"
#include "npulink/v1/call.pb.h"

namespace npulink::daemon {

// One source sends this of each tensor of one cache. The headers lack their tensors.
struct Slice {
  struct Cut {
    ipc::PartHeader header;
    // These are a place in the block table, and a number of blocks.
    std::array<uint64_t, 2> blocks{};
  };

  Cut source;
  Cut destination;
};

// Gives the slices of each rank of kv::RanksMeeting, in order. A head that several ranks hold comes
// from the first.
std::vector<std::vector<Slice>> PlanSlices(const v1::ClaimTerms& claim, const BlockTable& table);

// An error names the field in which the offer of that rank differs from the claim.
absl::Status CheckOffered(const v1::ClaimTerms& claim, const BlockTable& table, uint32_t rank,
                          const v1::OfferState& offered);

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_HANDOVER_CLAIM_PLAN_H_
