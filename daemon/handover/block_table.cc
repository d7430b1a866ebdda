#include "daemon/handover/block_table.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"

namespace npulink::daemon {

absl::StatusOr<BlockTable> BlockTable::Create(absl::Span<const uint64_t> selection,
                                              kv::Layouts layouts,
                                              absl::Span<const uint64_t> skipped_blocks,
                                              const Scope& scope) {
  ASSIGN_OR_RETURN(const std::vector<ipc::Part> parts, ipc::DecodeSelection(selection));
  const auto fits = [](const ipc::Part& cache, const v1::KvLayout& layout) {
    const ipc::PartHeader& part = cache.header;
    return part.kind == ipc::PartKind::kBlocks &&
           part.flags == (ipc::PartHeader::kAllTensors | ipc::PartHeader::kWholeBlocks) &&
           part.stride == 0 && part.rows[0].count == 1 && part.rows[1].count == 1 &&
           part.tensor_count == uint64_t{layout.layers()} * layout.tensors_per_layer() &&
           part.length == kv::BlockBytes(layout);
  };
  if (!std::equal(parts.begin(), parts.end(), layouts.begin(), layouts.end(), fits)) {
    return absl::InvalidArgumentError("the blocks of the hand-over do not fit its layouts");
  }
  BlockTable table;
  table.layouts_ = std::move(layouts);
  table.scope_ = scope;
  for (size_t cache = 0; cache < parts.size(); ++cache) {
    const uint64_t skipped = cache < skipped_blocks.size() ? skipped_blocks[cache] : 0;
    table.caches_.push_back({parts[cache].header, static_cast<uint32_t>(skipped)});
    RETURN_IF_ERROR(table.Append(cache, parts[cache].list));
  }
  return table;
}

absl::Status BlockTable::Append(size_t cache, absl::Span<const uint64_t> blocks) {
  if ((block_count_ += blocks.size()) > kv::kMaxBlocks) {
    return absl::InvalidArgumentError(
        absl::StrCat("a hand-over may have ", kv::kMaxBlocks, " blocks over all of its caches"));
  }
  std::vector<uint64_t>& listed = caches_[cache].blocks;
  listed.insert(listed.end(), blocks.begin(), blocks.end());
  return absl::OkStatus();
}

void BlockTable::Describe(v1::HandOverInfo& info) const {
  constexpr size_t kListedBlocks = 64;
  info.clear_caches();
  for (const CacheBlocks& cache : caches_) {
    v1::HandOverInfo::Cache& shown = *info.add_caches();
    shown.set_id(cache.header.cache);
    shown.set_block_count(cache.blocks.size());
    const auto listed = absl::MakeConstSpan(cache.blocks).subspan(0, kListedBlocks);
    shown.mutable_blocks()->Add(listed.begin(), listed.end());
  }
}

absl::StatusOr<Extents> BlockTable::ResolveAll(const AddressSpace& space) const {
  absl::InlinedVector<ipc::Part, 2> parts;
  for (const CacheBlocks& cache : caches_) parts.push_back({cache.header, cache.blocks});
  return space.Resolve(absl::MakeConstSpan(parts), scope_);
}

absl::StatusOr<Extents> BlockTable::Resolve(const AddressSpace& space,
                                            absl::Span<const uint64_t> selection,
                                            const v1::OfferState* ready) const {
  ASSIGN_OR_RETURN(std::vector<ipc::Part> parts, ipc::DecodeSelection(selection));
  uint64_t listed = 0;
  for (auto& [header, list] : parts) {
    if (header.kind != ipc::PartKind::kTableBlocks || header.cache >= caches_.size() ||
        header.stride != 0 || header.tensor_count == 0) {
      return absl::InvalidArgumentError("the claim names a cache that was not offered");
    }
    const auto index = static_cast<int>(header.cache);
    const uint64_t first = list[0];
    const uint64_t count = list[1];
    const uint64_t last_layer = (uint64_t{header.first_tensor} + header.tensor_count - 1) /
                                layouts_[index].tensors_per_layer();
    const uint64_t limit = ready == nullptr ? end(index) : ReadyEnd(*ready, index, last_layer);
    // A pull names a block in at most three runs of layers, and the blocks at their ends again.
    if (first < begin(index) || first > limit || count > limit - first ||
        (listed += count) > 4 * kv::kMaxBlocks) {
      return absl::OutOfRangeError("the claim reaches beyond what is offered and ready");
    }
    header.kind = ipc::PartKind::kBlocks;
    header.cache = caches_[index].header.cache;
    list = absl::MakeConstSpan(caches_[index].blocks).subspan(first - begin(index), count);
  }
  ASSIGN_OR_RETURN(Extents extents, space.Resolve(absl::MakeConstSpan(parts), scope_));
  // The claim has compared the layouts, and may be converting between them.
  extents.Declare("");
  return extents;
}

}  // namespace npulink::daemon
