// Handing a request's KV blocks from prefill ranks to decode ranks. Endpoint starts both ends.
//
// Each offer and each claim is an Operation, and ends with one of four outcomes:
//
//   done       success
//   expired    kDeadlineExceeded: the lease or the claim's time-out ran out
//   cancelled  kCancelled: either end gave up or took its memory away, or this one unlinked
//   peer gone  kAborted, or kUnavailable if a daemon or the network was lost
//
// A claim may also be refused, with kInvalidArgument and the name of the field, or find damaged
// bytes, with kInternal. The offers that it reached are then cancelled.

#ifndef NPULINK_HAND_OVER_H_
#define NPULINK_HAND_OVER_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "npulink/channel.h"
#include "npulink/operation.h"

namespace npulink {

inline constexpr size_t kMaxKeyBytes = 512;
inline constexpr size_t kMaxHandOverCaches = 16;

// This is what a registered cache holds. Its tensors go layer by layer.
struct KvLayout {
  uint32_t layers = 0;
  // 2 for K and V.
  uint32_t tensors_per_layer = 2;
  // These are the heads of the whole model. Ranks hold equal runs of them in order. With more ranks
  // than heads, as in MLA, each head is on tp_size / kv_heads ranks in a row.
  uint32_t kv_heads = 0;
  // The size is in elements.
  uint32_t head_size = 0;
  // Any name of up to 32 bytes, such as "bfloat16". Both ends must mean the same; the usual
  // short forms, such as "bf16", are known.
  std::string element_type;
  uint32_t element_bytes = 0;
  uint32_t block_tokens = 0;
  // A block is [head][token][element] in place of [token][head][element].
  bool heads_first = false;
  uint32_t tp_size = 1;
  uint32_t tp_rank = 0;
};

// The caches of one hand-over share a block list, and agree in layers, tp_size and tp_rank.
struct KvCache {
  uint64_t id = 0;
  KvLayout layout;
};

struct OfferOptions {
  // No other live offer of the endpoint may have it.
  std::string key;
  std::vector<KvCache> caches;
  std::vector<uint64_t> blocks;
  // The lease runs from now until all claims must have landed.
  std::chrono::milliseconds lease{};
  // This says how many layers, from the first, may be read already. Unless it is given, all.
  std::optional<uint32_t> ready_layers;
};

struct ClaimOptions {
  std::string key;
  // The cluster ids of all the ranks that offer, in the order of their tp_rank. Only those whose
  // share of the heads meets this rank's are asked, and need a link.
  std::vector<uint64_t> sources;
  std::vector<KvCache> caches;
  // This says where the offered blocks go, in their order. None may repeat.
  std::vector<uint64_t> blocks;
  // Offered blocks at the front that this end has already. With `blocks`, they make up the offer.
  uint64_t skipped_blocks = 0;
  std::chrono::milliseconds timeout{};
  bool checksum = false;
  // Unless it is empty, one for each source: the only link by which to reach it, or 0 for any.
  std::vector<ChannelId> links;
  // With this, the offer goes on however the claim ends, so that it can be claimed again. A release
  // or its lease then ends it.
  bool keep_offer = false;
};

// It is done when every decode rank that it serves has its bytes. Whatever its outcome, the
// blocks are then free: no claim succeeds with what they hold afterwards.
class Offer : public Operation {
 public:
  // Lets claims read the first `layers` layers. It never takes one back, and does nothing to an
  // offer that has ended.
  absl::Status SetReady(uint32_t layers) const {
    return detail::Take(npulink_offer_set_ready(handle(), layers));
  }

  // Lets the lease run for this long from now. It does nothing to an offer that has ended.
  absl::Status Renew(std::chrono::milliseconds lease) const {
    return detail::Take(npulink_offer_renew(handle(), lease.count()));
  }

  // Takes the handle over.
  explicit Offer(npulink_operation* handle) : Operation(handle) {}
};

namespace detail {

inline npulink_kv_layout ToC(const KvLayout& layout) {
  return {sizeof(npulink_kv_layout),
          Text(layout.element_type),
          layout.element_bytes,
          layout.layers,
          layout.tensors_per_layer,
          layout.kv_heads,
          layout.head_size,
          layout.block_tokens,
          layout.tp_size,
          layout.tp_rank,
          Flag(layout.heads_first, NPULINK_LAYOUT_HEADS_FIRST)};
}

// It borrows from the caches that it was made of.
struct KvCaches {
  explicit KvCaches(const std::vector<KvCache>& caches) {
    layouts.reserve(caches.size());
    for (const KvCache& cache : caches) {
      list.push_back(
          {sizeof(npulink_kv_cache), cache.id, &layouts.emplace_back(ToC(cache.layout))});
    }
  }

  std::vector<npulink_kv_layout> layouts;
  std::vector<npulink_kv_cache> list;
};

}  // namespace detail

}  // namespace npulink

#endif  // NPULINK_HAND_OVER_H_
