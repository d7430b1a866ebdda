#include "daemon/handover/claim_plan.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"
#include "proto/base/text.h"

namespace npulink::daemon {
namespace {

template <typename... Parts>
absl::Status Mismatch(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

template <typename Value>
absl::Status Differs(const char* field, const Value& here, const Value& there,
                     const char* remark = "") {
  return Mismatch(field, " is ", here, " here, but ", there, " in the offer", remark);
}

uint64_t BlocksFor(uint64_t tokens, uint64_t block_tokens) {
  return (tokens + block_tokens - 1) / block_tokens;
}

absl::Status CheckConvertible(const v1::KvLayout& own, const v1::KvLayout& other) {
  if (kv::CanonicalElementType(own.element_type()) !=
      kv::CanonicalElementType(other.element_type())) {
    return Differs("element_type", base::Abridge(own.element_type()),
                   base::Abridge(other.element_type()));
  }
  if (own.packing() != other.packing()) {
    const auto shown = [](const std::string& name) {
      return name.empty() ? "none" : base::Abridge(name);
    };
    return Differs("packing", shown(own.packing()), shown(other.packing()));
  }
  using Fields = std::initializer_list<std::tuple<const char*, uint32_t, uint32_t>>;
  for (const auto& [field, here, there] :
       Fields{{"tensors_per_layer", own.tensors_per_layer(), other.tensors_per_layer()},
              {"kv_heads", own.kv_heads(), other.kv_heads()},
              {"head_size", own.head_size(), other.head_size()},
              {"element_bytes", own.element_bytes(), other.element_bytes()}}) {
    if (here != there) return Differs(field, here, there);
  }
  if (own.block_tokens() % other.block_tokens() != 0 &&
      other.block_tokens() % own.block_tokens() != 0) {
    return Differs("block_tokens", own.block_tokens(), other.block_tokens(),
                   "; one must be a multiple of the other");
  }
  if (own.packing().empty()) return absl::OkStatus();
  const bool same_heads = own.heads_first() || kv::HeadsOf(own).size() == kv::HeadsOf(other).size();
  for (const auto& [field, here, there] :
       Fields{{"block_tokens", own.block_tokens(), other.block_tokens()},
              {"heads_first", own.heads_first(), other.heads_first()},
              {"tp_size", own.tp_size(), same_heads ? own.tp_size() : other.tp_size()}}) {
    if (here != there)
      return Differs(field, here, there, ", and a packed format moves only between equals");
  }
  return absl::OkStatus();
}

// This is a part of one cache of the whole model. Its tokens are either whole blocks at both ends,
// or lie within one of the larger blocks.
struct Piece {
  int cache = 0;
  kv::Interval layers;
  kv::Interval heads;
  uint64_t first_token = 0;
  uint64_t tokens = 0;
  // Both ends list the bytes in this order: [runs][heads][tokens of a run][elements].
  uint64_t run = 1;
};

void Select(const Piece& piece, const v1::KvLayout& layout, std::vector<uint64_t>& selection) {
  const kv::Interval held = kv::HeadsOf(layout);
  const uint64_t head = uint64_t{layout.head_size()} * layout.element_bytes();
  const uint64_t head_stride = layout.heads_first() ? head * layout.block_tokens() : head;
  const uint64_t token_stride = layout.heads_first() ? head : head * held.size();
  const uint64_t tokens = std::min<uint64_t>(piece.tokens, layout.block_tokens());
  ipc::AppendPart(
      {.kind = ipc::PartKind::kTableBlocks,
       .cache = static_cast<uint64_t>(piece.cache),
       .first_tensor = (piece.layers.begin - layout.first_layer()) * layout.tensors_per_layer(),
       .tensor_count = piece.layers.size() * layout.tensors_per_layer(),
       .offset = (piece.heads.begin - held.begin) * head_stride +
                 piece.first_token % layout.block_tokens() * token_stride,
       .length = piece.run * head,
       .rows = {{{tokens / piece.run, piece.run * token_stride},
                 {piece.heads.size(), head_stride}}}},
      {piece.first_token / layout.block_tokens(), piece.tokens / tokens}, selection);
}

}  // namespace

ClaimPlan::ClaimPlan(const v1::ClaimTerms& claim, const BlockTable& table)
    : claim_(claim),
      table_(table),
      first_(table.layouts()[0]),
      tp_size_(kv::SourceTpSizeOf(claim)),
      tp_ranks_(kv::RanksMeeting(first_.tp_rank(), first_.tp_size(), tp_size_)) {}

std::vector<uint32_t> ClaimPlan::Sources() const {
  std::vector<uint32_t> sources;
  for (uint32_t stage = 0; stage < kv::SourceStagesOf(claim_); ++stage) {
    for (uint32_t rank = tp_ranks_.begin; rank < tp_ranks_.end; ++rank)
      sources.push_back(stage * tp_size_ + rank);
  }
  return sources;
}

uint32_t ClaimPlan::RanksClaiming(uint32_t source) const {
  return kv::RanksMeeting(source % tp_size_, tp_size_, first_.tp_size()).size() *
         kv::StagesOf(first_);
}

absl::Status ClaimPlan::Check(uint32_t source, const v1::OfferState& offered) const {
  if (offered.caches_size() != table_.layouts().size()) {
    return Differs("the number of caches", table_.layouts().size(), offered.caches_size());
  }
  RETURN_IF_ERROR(kv::CheckPayload(offered.payload()));
  for (int cache = 0; cache < offered.caches_size(); ++cache) {
    const v1::KvLayout& other = offered.caches(cache).layout();
    RETURN_IF_ERROR(kv::CheckLayout(other));
    if (kv::StagesOf(other) != kv::SourceStagesOf(claim_) || other.tp_size() != tp_size_) {
      return Mismatch("the offer's tp_size is ", other.tp_size(), " and its pp_size ",
                      kv::StagesOf(other), ", but sources lists ", tp_size_, " in each of ",
                      kv::SourceStagesOf(claim_), " stages; list every rank that offers");
    }
    if (other.pp_rank() * tp_size_ + other.tp_rank() != source) {
      return Mismatch("the offer's tp_rank is ", other.tp_rank(), " and its pp_rank ",
                      other.pp_rank(), ", but it is at place ", source,
                      " of sources; list them in the order of their ranks");
    }
    RETURN_IF_ERROR(CheckConvertible(table_.layouts()[cache], other));
    RETURN_IF_ERROR(CheckBlocks(cache, offered));
  }
  return absl::OkStatus();
}

absl::Status ClaimPlan::CheckBlocks(int cache, const v1::OfferState& offered) const {
  const v1::OfferState::Cache& other = offered.caches(cache);
  const uint64_t own_tokens = table_.layouts()[cache].block_tokens();
  const uint64_t other_tokens = other.layout().block_tokens();
  const uint32_t blocks = table_.end(cache) - table_.begin(cache);
  if (blocks > 0 && table_.begin(cache) * own_tokens < other.begin() * other_tokens) {
    return Differs("skipped_blocks", table_.begin(cache), other.begin(),
                   ", so it lacks the first of blocks");
  }
  // The end with the smaller blocks may stop within the last of the larger ones.
  const uint64_t larger = std::max(own_tokens, other_tokens);
  const uint64_t wanted = BlocksFor(table_.end(cache) * own_tokens, larger);
  const uint64_t there = BlocksFor(other.end() * other_tokens, larger);
  if (wanted == there || (wanted < there ? claim_.partial() : offered.growing()))
    return absl::OkStatus();
  return Mismatch("the offer has ", other.end(), " blocks of ", other_tokens,
                  " tokens, but blocks lists ", blocks, " of ", own_tokens,
                  " and skipped_blocks is ", table_.begin(cache));
}

absl::Status ClaimPlan::CheckLayers(absl::Span<const v1::OfferState* const> offered) const {
  const size_t width = tp_ranks_.size();
  for (int cache = 0; cache < table_.layouts().size(); ++cache) {
    const auto end_of = [](const v1::KvLayout& layout) {
      return layout.first_layer() + layout.layers();
    };
    const uint32_t own_end = end_of(table_.layouts()[cache]);
    for (size_t index = 0; index < offered.size(); ++index) {
      const v1::KvLayout& stage = offered[index]->caches(cache).layout();
      const uint32_t before =
          index < width ? 0 : end_of(offered[index - width]->caches(cache).layout());
      if (stage.first_layer() != before) {
        return Mismatch("the first_layer of the offer with pp_rank ", stage.pp_rank(), " is ",
                        stage.first_layer(), ", but the stages before it have ", before, " layers");
      }
      if (index + width < offered.size()) continue;
      const bool is_last = first_.pp_rank() + 1 == kv::StagesOf(first_);
      if (is_last ? own_end != end_of(stage) : own_end > end_of(stage)) {
        return Differs("the number of layers", own_end, end_of(stage));
      }
    }
  }
  return absl::OkStatus();
}

std::optional<ClaimPlan::Share> ClaimPlan::ShareOf(uint32_t source, int cache,
                                                   const v1::KvLayout& offered) const {
  const v1::KvLayout& own = table_.layouts()[cache];
  const uint32_t rank = source % tp_size_;
  const auto held_end = [&](uint32_t by) {
    return kv::RanksMeeting(by, tp_size_, own.kv_heads()).end;
  };
  // A head that several ranks hold comes from the first.
  const kv::Interval heads{rank == tp_ranks_.begin ? kv::HeadsOf(own).begin : held_end(rank - 1),
                           std::min(kv::HeadsOf(own).end, held_end(rank))};
  const uint32_t first = std::max(own.first_layer(), offered.first_layer());
  const uint32_t last =
      std::min(own.first_layer() + own.layers(), offered.first_layer() + offered.layers());
  if (heads.end <= heads.begin || last <= first) return std::nullopt;
  return Share{heads, {first - offered.first_layer(), last - offered.first_layer()}};
}

PullPlan ClaimPlan::Next(uint32_t source, const v1::OfferState* before,
                         const v1::OfferState& now) const {
  PullPlan plan;
  for (int cache = 0; cache < now.caches_size(); ++cache) {
    const v1::KvLayout& own = table_.layouts()[cache];
    const v1::KvLayout& other = now.caches(cache).layout();
    const std::optional<Share> share = ShareOf(source, cache, other);
    if (!share) continue;
    const uint64_t larger = std::max(own.block_tokens(), other.block_tokens());
    const uint64_t smaller = std::min(own.block_tokens(), other.block_tokens());
    const auto ready_tokens = [&](const v1::OfferState* state, uint32_t layer) {
      const uint64_t blocks = state == nullptr ? 0 : ReadyEnd(*state, cache, layer);
      return std::clamp(blocks * other.block_tokens(),
                        uint64_t{table_.begin(cache)} * own.block_tokens(),
                        uint64_t{table_.end(cache)} * own.block_tokens());
    };
    // Between two of these, all layers have gained the same tokens.
    std::array cuts = {share->layers.begin, before == nullptr ? 0 : before->ready_layers(),
                       now.ready_layers(), share->layers.end};
    for (uint32_t& cut : cuts) cut = std::clamp(cut, share->layers.begin, share->layers.end);
    std::ranges::sort(cuts);
    for (size_t i = 0; i + 1 < cuts.size(); ++i) {
      if (cuts[i] == cuts[i + 1]) continue;
      Piece piece{.cache = cache,
                  .layers = {other.first_layer() + cuts[i], other.first_layer() + cuts[i + 1]},
                  .heads = share->heads,
                  .first_token = ready_tokens(before, cuts[i]),
                  .run = own.heads_first() && other.heads_first() ? smaller : 1};
      for (const uint64_t end = ready_tokens(&now, cuts[i]); piece.first_token < end;
           piece.first_token += piece.tokens) {
        const uint64_t left = end - piece.first_token;
        const uint64_t within = piece.first_token % larger;
        piece.tokens =
            within == 0 && left >= larger ? left - left % larger : std::min(left, larger - within);
        Select(piece, other, plan.source);
        Select(piece, own, plan.destination);
      }
    }
  }
  return plan;
}

bool ClaimPlan::IsAll(uint32_t source, const v1::OfferState& now) const {
  if (now.growing() && !claim_.partial()) return false;
  for (int cache = 0; cache < now.caches_size(); ++cache) {
    const v1::KvLayout& other = now.caches(cache).layout();
    const std::optional<Share> share = ShareOf(source, cache, other);
    if (!share || table_.begin(cache) == table_.end(cache)) continue;
    const uint64_t ready = ReadyEnd(now, cache, share->layers.end - 1);
    const bool is_whole_offer = !now.growing() && ready == now.caches(cache).end();
    if (!is_whole_offer &&
        ready * other.block_tokens() <
            uint64_t{table_.end(cache)} * table_.layouts()[cache].block_tokens()) {
      return false;
    }
  }
  return true;
}

std::string AwaitedOf(const v1::OfferState& offered) {
  uint32_t layers = 0;
  for (const v1::OfferState::Cache& cache : offered.caches())
    layers = std::max(layers, cache.layout().layers());
  if (offered.ready_layers() < layers)
    return absl::StrCat(offered.ready_layers(), " of ", layers, " layers ready");
  return absl::StrCat("an offer that is not finished, after ", offered.caches(0).end(), " blocks");
}

}  // namespace npulink::daemon
