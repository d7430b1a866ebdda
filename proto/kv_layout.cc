#include "proto/kv_layout.h"

#include <set>
#include <tuple>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "proto/base/status_macros.h"
#include "proto/base/text.h"

namespace npulink::kv {
namespace {

using absl::StrCat;

constexpr size_t kMaxElementTypeBytes = 32;
constexpr size_t kMaxPackingBytes = 128;

// A bare "fp8" or "float" is missing, since each stands for more than one type.
constexpr std::pair<const char*, const char*> kSpellings[] = {
    {"bfloat16", "bf16"},
    {"float16", "fp16"},
    {"float16", "f16"},
    {"float16", "half"},
    {"float32", "fp32"},
    {"float32", "f32"},
    {"float64", "fp64"},
    {"float64", "f64"},
    {"float64", "double"},
    {"float8_e4m3fn", "fp8_e4m3"},
    {"float8_e4m3fn", "fp8_e4m3fn"},
    {"float8_e5m2", "fp8_e5m2"},
};

template <typename... Parts>
absl::Status Refusal(const Parts&... parts) {
  return absl::InvalidArgumentError(StrCat(parts...));
}

bool Shareable(uint32_t heads, uint32_t ranks) { return heads % ranks == 0 || ranks % heads == 0; }

template <typename Terms>
absl::Status CheckTerms(const Terms& terms) {
  RETURN_IF_ERROR(CheckKey(terms.key()));
  const Layouts& layouts = terms.layouts();
  if (layouts.empty() || layouts.size() > kMaxCaches) {
    return Refusal("caches must list 1 to ", kMaxCaches, " caches");
  }
  const auto rank = [](const v1::KvLayout& layout) {
    return std::tuple(layout.tp_size(), layout.tp_rank(), StagesOf(layout), layout.pp_rank());
  };
  for (const v1::KvLayout& layout : layouts) {
    RETURN_IF_ERROR(CheckLayout(layout));
    if (rank(layout) != rank(layouts[0])) {
      return Refusal(
          "the caches of one hand-over must agree in tp_size, tp_rank, pp_size and pp_rank");
    }
  }
  for (const uint64_t skipped : terms.skipped_blocks()) {
    if (skipped > kMaxSkippedBlocks)
      return Refusal("skipped_blocks may be at most ", kMaxSkippedBlocks);
  }
  return absl::OkStatus();
}

}  // namespace

Interval RanksMeeting(uint32_t rank, uint32_t size, uint32_t other_size) {
  return {static_cast<uint32_t>(uint64_t{rank} * other_size / size),
          static_cast<uint32_t>((uint64_t{rank + 1} * other_size + size - 1) / size)};
}

std::string CanonicalElementType(const std::string& name) {
  const absl::string_view bare = absl::StripPrefix(name, "torch.");
  for (const auto& [canonical, other] : kSpellings) {
    if (absl::EqualsIgnoreCase(bare, canonical) || absl::EqualsIgnoreCase(bare, other)) {
      return canonical;
    }
  }
  return std::string(bare);
}

absl::Status CheckLayout(const v1::KvLayout& layout) {
  for (const auto& [name, value] : std::initializer_list<std::pair<const char*, uint32_t>>{
           {"layers", layout.layers()},
           {"tensors_per_layer", layout.tensors_per_layer()},
           {"kv_heads", layout.kv_heads()},
           {"head_size", layout.head_size()},
           {"element_bytes", layout.element_bytes()},
           {"block_tokens", layout.block_tokens()},
           {"tp_size", layout.tp_size()}}) {
    if (value == 0) return Refusal(name, " must be at least 1");
  }
  if (layout.element_type().empty() || layout.element_type().size() > kMaxElementTypeBytes) {
    return Refusal("element_type must be a name of 1 to ", kMaxElementTypeBytes, " bytes");
  }
  if (layout.packing().size() > kMaxPackingBytes) {
    return Refusal("packing may have at most ", kMaxPackingBytes, " bytes");
  }
  if (uint64_t{layout.tp_size()} * StagesOf(layout) > kMaxRanks) {
    return Refusal("tp_size times pp_size may be at most ", kMaxRanks);
  }
  if (layout.pp_rank() >= StagesOf(layout)) {
    return Refusal("pp_rank ", layout.pp_rank(), " is not below pp_size ", StagesOf(layout));
  }
  if ((layout.pp_rank() == 0) != (layout.first_layer() == 0) ||
      layout.first_layer() > UINT32_MAX - layout.layers()) {
    return Refusal("first_layer ", layout.first_layer(), " does not fit pp_rank ", layout.pp_rank(),
                   "; it is the number of layers in the stages before");
  }
  if (layout.tp_rank() >= layout.tp_size()) {
    return Refusal("tp_rank ", layout.tp_rank(), " is not below tp_size ", layout.tp_size());
  }
  if (!Shareable(layout.kv_heads(), layout.tp_size())) {
    return Refusal("tp_size ", layout.tp_size(), " cannot share ", layout.kv_heads(),
                   " kv_heads evenly; one must be a multiple of the other");
  }
  return absl::OkStatus();
}

absl::Status CheckKey(absl::string_view key) {
  if (!key.empty() && key.size() <= kMaxKeyBytes) return absl::OkStatus();
  return Refusal("key must have 1 to ", kMaxKeyBytes, " bytes");
}

absl::Status CheckPayload(absl::string_view payload) {
  if (payload.size() <= kMaxPayloadBytes) return absl::OkStatus();
  return Refusal("payload may have at most ", kMaxPayloadBytes, " bytes");
}

absl::Status CheckOffer(const v1::OfferTerms& offer) {
  RETURN_IF_ERROR(CheckTerms(offer));
  if (offer.growing() && !offer.payload().empty()) {
    return Refusal("a growing offer gets its payload when it is finished");
  }
  return CheckPayload(offer.payload());
}

absl::Status CheckClaim(const v1::ClaimTerms& claim) {
  RETURN_IF_ERROR(CheckTerms(claim));
  if (claim.sources().empty() || claim.sources_size() > static_cast<int>(kMaxRanks)) {
    return Refusal("sources must list 1 to ", kMaxRanks, " ranks");
  }
  if (claim.sources_size() % SourceStagesOf(claim) != 0) {
    return Refusal("sources lists ", claim.sources_size(), " ranks, which cannot form ",
                   SourceStagesOf(claim), " equal stages");
  }
  const uint32_t ranks = SourceTpSizeOf(claim);
  std::set<uint64_t> seen;
  for (const v1::ClaimTerms::Source& source : claim.sources()) {
    if (seen.insert(source.cluster_id()).second) continue;
    return Refusal("sources lists cluster ", source.cluster_id(),
                   " twice; each tp_rank needs its own");
  }
  for (const v1::KvLayout& layout : claim.layouts()) {
    if (Shareable(layout.kv_heads(), ranks)) continue;
    return Refusal("sources lists ", ranks, " ranks, but no such tp_size shares ",
                   layout.kv_heads(), " kv_heads evenly; list every rank that offers");
  }
  return absl::OkStatus();
}

Interval HeadsOf(const v1::KvLayout& layout) {
  return RanksMeeting(layout.tp_rank(), layout.tp_size(), layout.kv_heads());
}

uint64_t BlockBytes(const v1::KvLayout& layout) {
  uint64_t bytes = HeadsOf(layout).size();
  for (const uint64_t factor :
       {layout.head_size(), layout.element_bytes(), layout.block_tokens()}) {
    if (__builtin_mul_overflow(bytes, factor, &bytes)) return UINT64_MAX;
  }
  return bytes;
}

std::string FormatOf(const v1::KvLayout& layout) {
  const Interval held = HeadsOf(layout);
  const std::string heads =
      StrCat("[heads ", held.begin, " to ", held.end - 1, " of ", layout.kv_heads(), "]");
  const std::string tokens = StrCat("[", layout.block_tokens(), " tokens]");
  // With one head or one token, the order of the two makes no difference.
  const bool heads_first = layout.heads_first() && held.size() > 1 && layout.block_tokens() > 1;
  return StrCat(heads_first ? heads + tokens : tokens + heads, "[", layout.head_size(), " of ",
                base::Printable(CanonicalElementType(layout.element_type())),
                "] with tensors_per_layer ", layout.tensors_per_layer(),
                layout.packing().empty() ? "" : " packed as ", base::Printable(layout.packing()));
}

}  // namespace npulink::kv
