// What the library and the daemon both work out from a cache's declared layout.
//
// Rank r of n stands for the stretch [r/n, (r+1)/n) of the model's heads. Two ranks take part in
// each other's hand-overs if their stretches meet. That covers every head of a claim, and lets each
// offer know its claims from any one of them. For the same reason, every pipeline stage of one side
// takes part with every stage of the other, even if they share no layer.

#ifndef NPULINK_PROTO_KV_LAYOUT_H_
#define NPULINK_PROTO_KV_LAYOUT_H_

#include <algorithm>
#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "npulink/v1/call.pb.h"

namespace npulink::kv {

inline constexpr uint32_t kMaxRanks = 1024;
inline constexpr size_t kMaxKeyBytes = 512;
inline constexpr size_t kMaxPayloadBytes = 1024;
inline constexpr int kMaxCaches = 128;
// With these two, a place in a request's list of blocks fits 32 bits, and a token's 64.
inline constexpr uint64_t kMaxBlocks = uint64_t{1} << 21;
inline constexpr uint64_t kMaxSkippedBlocks = uint64_t{1} << 31;

using Layouts = google::protobuf::RepeatedPtrField<v1::KvLayout>;

struct Interval {
  uint32_t size() const { return end - begin; }

  uint32_t begin = 0;
  uint32_t end = 0;
};

// Gives the ranks of `other_size` whose stretches meet this rank's.
Interval RanksMeeting(uint32_t rank, uint32_t size, uint32_t other_size);

// A type that goes by several names gets NumPy's and torch's: "bfloat16" for "BF16".
std::string CanonicalElementType(const std::string& name);

// The checks name the field that is wrong.
absl::Status CheckLayout(const v1::KvLayout& layout);
absl::Status CheckKey(absl::string_view key);
absl::Status CheckPayload(absl::string_view payload);
absl::Status CheckOffer(const v1::OfferTerms& offer);
absl::Status CheckClaim(const v1::ClaimTerms& claim);

inline uint32_t StagesOf(const v1::KvLayout& layout) { return std::max(layout.pp_size(), 1U); }
inline uint32_t SourceStagesOf(const v1::ClaimTerms& claim) {
  return std::max(claim.source_stages(), 1U);
}
inline uint32_t SourceTpSizeOf(const v1::ClaimTerms& claim) {
  return claim.sources_size() / SourceStagesOf(claim);
}

// The rest take a layout that has passed its check.
Interval HeadsOf(const v1::KvLayout& layout);
uint64_t BlockBytes(const v1::KvLayout& layout);
// Layouts give the same text if their whole blocks are interchangeable.
std::string FormatOf(const v1::KvLayout& layout);

}  // namespace npulink::kv

#endif  // NPULINK_PROTO_KV_LAYOUT_H_
