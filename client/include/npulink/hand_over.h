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
inline constexpr size_t kMaxPayloadBytes = 1024;
inline constexpr size_t kMaxHandOverCaches = 128;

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
  // A pipeline stage has `layers` of the cache's layers, and the stages before it `first_layer`.
  uint32_t pp_size = 1;
  uint32_t pp_rank = 0;
  uint32_t first_layer = 0;
  // Unless it is empty, this names a format in up to 128 bytes whose tokens cannot be taken apart:
  // within each head if `heads_first` is set, and else within the whole block.
  std::string packing = {};  // NOLINT(readability-redundant-member-init)
};

// The caches of one hand-over are those of one rank. Both ends list them in the same order.
struct KvCache {
  uint64_t id = 0;
  KvLayout layout;
  // A cache group with a block list of its own has these in place of the options' fields.
  std::optional<std::vector<uint64_t>> blocks = std::nullopt;
  std::optional<uint64_t> skipped_blocks = std::nullopt;
};

struct OfferOptions {
  // No other live offer of the endpoint may have it.
  std::string key;
  std::vector<KvCache> caches;
  std::vector<uint64_t> blocks;
  // The lease runs from now until all claims must have landed.
  std::chrono::milliseconds lease{};
  // This says how many layers of each cache may be read already. Unless it is given, all.
  std::optional<uint32_t> ready_layers;
  // So many of the request's first blocks are not offered, as behind a sliding window.
  uint64_t skipped_blocks = 0;
  // So many decodes claim it, each with all of its ranks.
  uint32_t claimants = 1;
  // With this, Extend may add blocks until Finish is called.
  bool growing = false;
  // Claims get these bytes with the blocks.
  std::string payload = {};  // NOLINT(readability-redundant-member-init)
};

struct ClaimOptions {
  std::string key;
  // The cluster ids of all the ranks that offer, stage by stage and in the order of their tp_rank.
  // Only those whose share of the heads meets this rank's are asked, and need a link.
  std::vector<uint64_t> sources;
  std::vector<KvCache> caches;
  // This says where the offered blocks go, in their order. None may repeat.
  std::vector<uint64_t> blocks;
  // So many of the request's first blocks are not wanted. `blocks` takes the rest of the offer.
  uint64_t skipped_blocks = 0;
  std::chrono::milliseconds timeout{};
  bool checksum = false;
  // Unless it is empty, one for each source: the only link by which to reach it, or 0 for any.
  std::vector<ChannelId> links;
  // With this, the offer goes on however the claim ends, so that it can be claimed again. A release
  // or its lease then ends it.
  bool keep_offer = false;
  // With this, `blocks` may end before the offer does.
  bool partial = false;
  // This is the pp_size of the sources.
  uint32_t source_stages = 1;
  // On each link, claims with a higher one read first. Pulls have 0.
  int32_t priority = 0;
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

  // Adds blocks to a growing offer: one list for all of its caches, or one for each. The blocks
  // before them are then ready in all layers, and SetReady speaks of these.
  absl::Status Extend(const std::vector<std::vector<uint64_t>>& blocks,
                      std::optional<uint32_t> ready_layers = std::nullopt) const {
    std::vector<npulink_block_list> lists;
    lists.reserve(blocks.size());
    for (const std::vector<uint64_t>& list : blocks) lists.push_back({list.data(), list.size()});
    return detail::Take(npulink_offer_extend(handle(), lists.data(), lists.size(),
                                             ready_layers.value_or(NPULINK_ALL_LAYERS)));
  }

  // Says that a growing offer has all of its blocks.
  absl::Status Finish(absl::string_view payload = "") const {
    return detail::Take(npulink_offer_finish(handle(), detail::Text(payload)));
  }

  // Takes the handle over.
  explicit Offer(npulink_operation* handle) : Operation(handle) {}
  // The calls above refuse an operation that is no offer.
  explicit Offer(Operation operation) : Operation(std::move(operation)) {}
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
          layout.pp_size,
          layout.pp_rank,
          layout.first_layer,
          Flag(layout.heads_first, NPULINK_LAYOUT_HEADS_FIRST),
          Text(layout.packing)};
}

// It borrows from the options that it was made of.
struct KvCaches {
  template <typename Options>
  explicit KvCaches(const Options& options) {
    layouts.reserve(options.caches.size());
    for (const KvCache& cache : options.caches) {
      const std::vector<uint64_t>& blocks = cache.blocks ? *cache.blocks : options.blocks;
      list.push_back({sizeof(npulink_kv_cache),
                      cache.id,
                      &layouts.emplace_back(ToC(cache.layout)),
                      {blocks.data(), blocks.size()},
                      cache.skipped_blocks.value_or(options.skipped_blocks)});
    }
  }

  std::vector<npulink_kv_layout> layouts;
  std::vector<npulink_kv_cache> list;
};

}  // namespace detail

}  // namespace npulink

#endif  // NPULINK_HAND_OVER_H_
