#include "daemon/handover/claim_plan.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "proto/base/text.h"

namespace npulink::daemon {
namespace {

template <typename... Parts>
absl::Status Mismatch(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

template <typename Value>
absl::Status Differs(const char* field, const Value& here, const Value& there) {
  return Mismatch(field, " is ", here, " here, but ", there, " in the offer");
}

// Selects the `wanted` heads in a block that has the `held` ones.
ipc::PartHeader SelectHeads(int cache, const v1::KvLayout& layout, kv::Interval held,
                            kv::Interval wanted) {
  const uint64_t head = uint64_t{layout.head_size()} * layout.element_bytes() *
                        (layout.heads_first() ? layout.block_tokens() : 1);
  ipc::PartHeader header{.kind = ipc::PartKind::kTableBlocks,
                         .cache = static_cast<uint64_t>(cache),
                         .offset = (wanted.begin - held.begin) * head,
                         .length = wanted.size() * head};
  if (!layout.heads_first()) header.rows[0] = {layout.block_tokens(), held.size() * head};
  return header;
}

}  // namespace

std::vector<std::vector<Slice>> PlanSlices(const v1::ClaimTerms& claim, const BlockTable& table) {
  const auto ranks = static_cast<uint32_t>(claim.sources_size());
  const v1::KvLayout& first = table.layouts()[0];
  const kv::Interval sources = kv::RanksMeeting(first.tp_rank(), first.tp_size(), ranks);
  std::vector<std::vector<Slice>> plan(sources.size());
  for (int cache = 0; cache < table.layouts().size(); ++cache) {
    const v1::KvLayout& layout = table.layouts()[cache];
    const uint64_t blocks = table.blocks(cache);
    const kv::Interval own = kv::HeadsOf(layout);
    uint32_t next = own.begin;
    for (uint32_t rank = sources.begin; rank < sources.end && blocks != 0; ++rank) {
      const kv::Interval held = kv::RanksMeeting(rank, ranks, layout.kv_heads());
      const kv::Interval sent{next, std::min(own.end, held.end)};
      if (sent.end <= sent.begin) continue;
      plan[rank - sources.begin].push_back(
          {{SelectHeads(cache, layout, held, sent), {claim.skipped_blocks(), blocks}},
           {SelectHeads(cache, layout, own, sent), {0, blocks}}});
      next = sent.end;
    }
  }
  return plan;
}

absl::Status CheckOffered(const v1::ClaimTerms& claim, const BlockTable& table, uint32_t rank,
                          const v1::OfferState& offered) {
  if (offered.caches_size() != table.layouts().size()) {
    return Differs("the number of caches", table.layouts().size(), offered.caches_size());
  }
  for (int cache = 0; cache < offered.caches_size(); ++cache) {
    const v1::KvLayout& own = table.layouts()[cache];
    const v1::KvLayout& other = offered.caches(cache).layout();
    if (kv::CanonicalElementType(own.element_type()) !=
        kv::CanonicalElementType(other.element_type())) {
      return Differs("element_type", base::Abridge(own.element_type()),
                     base::Abridge(other.element_type()));
    }
    for (const auto& [field, here, there] :
         std::initializer_list<std::tuple<const char*, uint32_t, uint32_t>>{
             {"layers", own.layers(), other.layers()},
             {"tensors_per_layer", own.tensors_per_layer(), other.tensors_per_layer()},
             {"kv_heads", own.kv_heads(), other.kv_heads()},
             {"head_size", own.head_size(), other.head_size()},
             {"element_bytes", own.element_bytes(), other.element_bytes()},
             {"block_tokens", own.block_tokens(), other.block_tokens()},
             {"heads_first", own.heads_first(), other.heads_first()}}) {
      if (here != there) return Differs(field, here, there);
    }
    if (std::cmp_not_equal(other.tp_size(), claim.sources_size())) {
      return Mismatch("the offer's tp_size is ", other.tp_size(), ", but sources lists ",
                      claim.sources_size(), "; list every rank that offers");
    }
    if (other.tp_rank() != rank) {
      return Mismatch("the offer's tp_rank is ", other.tp_rank(), ", but it is at place ", rank,
                      " of sources; list them in the order of their ranks");
    }
    const uint64_t blocks = offered.caches(cache).blocks();
    if (claim.skipped_blocks() > blocks || table.blocks(cache) != blocks - claim.skipped_blocks()) {
      return Mismatch("the offer has ", blocks, " blocks, but blocks lists ", table.blocks(cache),
                      " and skipped_blocks is ", claim.skipped_blocks());
    }
  }
  return absl::OkStatus();
}

}  // namespace npulink::daemon
