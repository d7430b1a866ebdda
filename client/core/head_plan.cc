#include "client/core/head_plan.h"

#include <algorithm>
#include <initializer_list>
#include <tuple>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "client/core/element_type.h"
#include "proto/ipc/status_macros.h"

namespace npulink::internal {
namespace {

using absl::StrCat;

constexpr uint32_t kMaxRanks = 1024;
constexpr size_t kMaxElementTypeBytes = 32;

template <typename... Parts>
absl::Status Refusal(const Parts&... parts) {
  return absl::InvalidArgumentError(StrCat(parts...));
}

bool Shareable(uint32_t heads, uint32_t ranks) { return heads % ranks == 0 || ranks % heads == 0; }

Interval HeadsOf(uint32_t heads, uint32_t rank, uint32_t ranks) {
  return RanksMeeting(rank, ranks, heads);
}

// What one head takes of a row.
uint64_t HeadBytes(const KvLayout& layout) {
  return uint64_t{layout.head_size} * layout.element_bytes *
         (layout.heads_first ? layout.block_tokens : 1);
}

Cut CutOf(const KvLayout& layout, Interval held, Interval wanted) {
  const uint64_t head = HeadBytes(layout);
  if (held.size() != wanted.size()) {
    return {held.size() * head, (wanted.begin - held.begin) * head, wanted.size() * head};
  }
  const uint64_t block = held.size() * head * (layout.heads_first ? 1 : layout.block_tokens);
  return {block, 0, block};
}

absl::Status CheckLayout(const KvLayout& layout) {
  for (const auto& [name, value] : std::initializer_list<std::pair<const char*, uint32_t>>{
           {"layers", layout.layers},
           {"tensors_per_layer", layout.tensors_per_layer},
           {"kv_heads", layout.kv_heads},
           {"head_size", layout.head_size},
           {"element_bytes", layout.element_bytes},
           {"block_tokens", layout.block_tokens},
           {"tp_size", layout.tp_size}}) {
    if (value == 0) return Refusal(name, " must be at least 1");
  }
  if (layout.element_type.empty() || layout.element_type.size() > kMaxElementTypeBytes) {
    return Refusal("element_type must be a name of 1 to ", kMaxElementTypeBytes, " bytes");
  }
  if (layout.tp_size > kMaxRanks) return Refusal("tp_size may be at most ", kMaxRanks);
  if (layout.tp_rank >= layout.tp_size) {
    return Refusal("tp_rank ", layout.tp_rank, " is not below tp_size ", layout.tp_size);
  }
  if (!Shareable(layout.kv_heads, layout.tp_size)) {
    return Refusal("tp_size ", layout.tp_size, " cannot share ", layout.kv_heads,
                   " kv_heads evenly; one must be a multiple of the other");
  }
  return absl::OkStatus();
}

absl::Status CheckFit(const KvLayout& layout, const RegionTable::CacheShape& shape,
                      absl::Span<const uint64_t> blocks) {
  if (uint64_t{layout.layers} * layout.tensors_per_layer != shape.tensors) {
    return Refusal(layout.layers, " layers with tensors_per_layer ", layout.tensors_per_layer,
                   " do not fit the cache's ", shape.tensors, " tensors");
  }
  if (BlockBytes(layout) != shape.block_bytes) {
    return Refusal("this rank's share of kv_heads, times head_size, element_bytes and ",
                   "block_tokens, is ", BlockBytes(layout), " bytes, but the cache's blocks have ",
                   shape.block_bytes);
  }
  if (!shape.format.empty() && shape.format != FormatOf(layout)) {
    return Refusal("the layout is ", FormatOf(layout), ", but the cache was registered as ",
                   shape.format);
  }
  for (const uint64_t block : blocks) {
    if (block < shape.blocks) continue;
    return absl::OutOfRangeError(
        StrCat("blocks names block ", block, ", but the cache has ", shape.blocks));
  }
  return absl::OkStatus();
}

}  // namespace

Interval RanksMeeting(uint32_t rank, uint32_t size, uint32_t other_size) {
  return {static_cast<uint32_t>(uint64_t{rank} * other_size / size),
          static_cast<uint32_t>((uint64_t{rank + 1} * other_size + size - 1) / size)};
}

uint64_t BlockBytes(const KvLayout& layout) {
  uint64_t bytes = HeadsOf(layout.kv_heads, layout.tp_rank, layout.tp_size).size();
  for (const uint64_t factor : {layout.head_size, layout.element_bytes, layout.block_tokens}) {
    if (__builtin_mul_overflow(bytes, factor, &bytes)) return UINT64_MAX;
  }
  return bytes;
}

std::string FormatOf(const KvLayout& layout) {
  const Interval held = HeadsOf(layout.kv_heads, layout.tp_rank, layout.tp_size);
  const std::string heads =
      StrCat("[heads ", held.begin, " to ", held.end - 1, " of ", layout.kv_heads, "]");
  const std::string tokens = StrCat("[", layout.block_tokens, " tokens]");
  // With one head or one token, the order of the two makes no difference.
  const bool heads_first = layout.heads_first && held.size() > 1 && layout.block_tokens > 1;
  return StrCat(heads_first ? heads + tokens : tokens + heads, "[", layout.head_size, " of ",
                absl::CHexEscape(CanonicalElementType(layout.element_type)),
                "] with tensors_per_layer ", layout.tensors_per_layer);
}

absl::Status CheckContents(const KvLayout& layout, const RegionTable::CacheShape& shape) {
  RETURN_IF_ERROR(CheckLayout(layout));
  return CheckFit(layout, shape, {});
}

absl::Status CheckHandOver(const std::string& key, absl::Span<const KvCache> caches,
                           absl::Span<const uint64_t> blocks, const RegionTable& regions,
                           uint32_t endpoint) {
  if (key.empty() || key.size() > kMaxKeyBytes) {
    return Refusal("key must have 1 to ", kMaxKeyBytes, " bytes");
  }
  if (caches.empty() || caches.size() > kMaxHandOverCaches) {
    return Refusal("caches must list 1 to ", kMaxHandOverCaches, " caches");
  }
  for (const KvCache& cache : caches) {
    const KvLayout& layout = cache.layout;
    RETURN_IF_ERROR(CheckLayout(layout));
    const KvLayout& first = caches[0].layout;
    if (std::tie(layout.layers, layout.tp_size, layout.tp_rank) !=
        std::tie(first.layers, first.tp_size, first.tp_rank)) {
      return Refusal("the caches of one hand-over must agree in layers, tp_size and tp_rank");
    }
    if (std::ranges::count(caches, cache.id, &KvCache::id) > 1) {
      return Refusal("caches lists cache ", cache.id, " twice");
    }
    const auto shape = regions.ShapeOf(endpoint, cache.id);
    if (!shape) return absl::NotFoundError(StrCat("cache ", cache.id, " is not registered"));
    RETURN_IF_ERROR(CheckFit(layout, *shape, blocks));
  }
  return absl::OkStatus();
}

absl::Status CheckClaim(const ClaimOptions& claim) {
  const auto repeated = [](std::vector<uint64_t> list) -> std::optional<uint64_t> {
    std::ranges::sort(list);
    const auto twice = std::ranges::adjacent_find(list);
    return twice == list.end() ? std::nullopt : std::optional(*twice);
  };
  if (claim.sources.empty() || claim.sources.size() > kMaxRanks) {
    return Refusal("sources must list 1 to ", kMaxRanks, " ranks");
  }
  if (!claim.links.empty() && claim.links.size() != claim.sources.size()) {
    return Refusal("links must be empty, or as long as sources");
  }
  if (const auto source = repeated(claim.sources)) {
    return Refusal("sources lists cluster ", *source, " twice; each tp_rank needs its own");
  }
  if (const auto block = repeated(claim.blocks)) {
    return Refusal("blocks lists block ", *block, " twice");
  }
  for (const KvCache& cache : claim.caches) {
    if (Shareable(cache.layout.kv_heads, claim.sources.size())) continue;
    return Refusal("sources lists ", claim.sources.size(), " ranks, but no such tp_size shares ",
                   cache.layout.kv_heads, " kv_heads evenly; list every rank that offers");
  }
  return absl::OkStatus();
}

absl::Status CheckOffered(const ClaimOptions& claim, uint32_t source_rank,
                          const v1::OfferDescription& offered) {
  const auto differs = [](const char* field, const auto& here, const auto& there) {
    return Refusal(field, " is ", here, " here, but ", there, " in the offer");
  };
  if (offered.layouts_size() != std::ssize(claim.caches)) {
    return differs("the number of caches", claim.caches.size(), offered.layouts_size());
  }
  for (int index = 0; index < offered.layouts_size(); ++index) {
    const KvLayout& own = claim.caches[index].layout;
    const v1::OfferDescription::Layout& other = offered.layouts(index);
    if (CanonicalElementType(own.element_type) != CanonicalElementType(other.element_type())) {
      return differs("element_type", absl::CHexEscape(own.element_type),
                     absl::CHexEscape(other.element_type()));
    }
    for (const auto& [field, here, there] :
         std::initializer_list<std::tuple<const char*, uint32_t, uint32_t>>{
             {"layers", own.layers, other.layers()},
             {"tensors_per_layer", own.tensors_per_layer, other.tensors_per_layer()},
             {"kv_heads", own.kv_heads, other.kv_heads()},
             {"head_size", own.head_size, other.head_size()},
             {"element_bytes", own.element_bytes, other.element_bytes()},
             {"block_tokens", own.block_tokens, other.block_tokens()},
             {"heads_first", own.heads_first, other.heads_first()}}) {
      if (here != there) return differs(field, here, there);
    }
    if (other.tp_size() != claim.sources.size()) {
      return Refusal("the offer's tp_size is ", other.tp_size(), ", but sources lists ",
                     claim.sources.size(), "; list every rank that offers");
    }
    if (other.tp_rank() != source_rank) {
      return Refusal("the offer's tp_rank is ", other.tp_rank(), ", but it is at place ",
                     source_rank, " of sources; list them in the order of their ranks");
    }
  }
  if (claim.skipped_blocks > offered.blocks() ||
      claim.blocks.size() != offered.blocks() - claim.skipped_blocks) {
    return Refusal("the offer has ", offered.blocks(), " blocks, but blocks lists ",
                   claim.blocks.size(), " and skipped_blocks is ", claim.skipped_blocks);
  }
  return absl::OkStatus();
}

v1::OfferDescription Describe(const OfferOptions& offer) {
  v1::OfferDescription description;
  description.set_blocks(offer.blocks.size());
  for (const auto& [id, layout] : offer.caches) {
    v1::OfferDescription::Layout& entry = *description.add_layouts();
    entry.set_layers(layout.layers);
    entry.set_tensors_per_layer(layout.tensors_per_layer);
    entry.set_kv_heads(layout.kv_heads);
    entry.set_head_size(layout.head_size);
    entry.set_element_type(layout.element_type);
    entry.set_element_bytes(layout.element_bytes);
    entry.set_block_tokens(layout.block_tokens);
    entry.set_heads_first(layout.heads_first);
    entry.set_tp_size(layout.tp_size);
    entry.set_tp_rank(layout.tp_rank);
  }
  return description;
}

std::vector<std::vector<Slice>> PlanSlices(const ClaimOptions& claim) {
  const auto source_count = static_cast<uint32_t>(claim.sources.size());
  const KvLayout& first = claim.caches[0].layout;
  const Interval sources = RanksMeeting(first.tp_rank, first.tp_size, source_count);
  std::vector<std::vector<Slice>> plan(sources.size());
  for (uint32_t cache = 0; cache < claim.caches.size() && !claim.blocks.empty(); ++cache) {
    const KvLayout& layout = claim.caches[cache].layout;
    const Interval own = HeadsOf(layout.kv_heads, layout.tp_rank, layout.tp_size);
    uint32_t next = own.begin;
    for (uint32_t rank = sources.begin; rank < sources.end; ++rank) {
      const Interval held = HeadsOf(layout.kv_heads, rank, source_count);
      const Interval sent{next, std::min(own.end, held.end)};
      if (sent.end <= sent.begin) continue;
      plan[rank - sources.begin].push_back(
          {cache, CutOf(layout, held, sent), CutOf(layout, own, sent)});
      next = sent.end;
    }
  }
  return plan;
}

}  // namespace npulink::internal
