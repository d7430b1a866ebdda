#include "daemon/handover/block_table.h"

#include <utility>

#include "proto/base/status_macros.h"

namespace npulink::daemon {

absl::StatusOr<BlockTable> BlockTable::Create(std::vector<uint64_t> selection, kv::Layouts layouts,
                                              const Scope& scope) {
  BlockTable table;
  table.words_ = std::move(selection);
  table.layouts_ = std::move(layouts);
  table.scope_ = scope;
  ASSIGN_OR_RETURN(table.caches_, ipc::DecodeSelection(table.words_));
  const auto fits = [](const ipc::Part& cache, const v1::KvLayout& layout) {
    const ipc::PartHeader& part = cache.header;
    return part.kind == ipc::PartKind::kBlocks &&
           part.flags == (ipc::PartHeader::kAllTensors | ipc::PartHeader::kWholeBlocks) &&
           part.stride == 0 && part.rows[0].count == 1 && part.rows[1].count == 1 &&
           part.tensor_count == uint64_t{layout.layers()} * layout.tensors_per_layer() &&
           part.length == kv::BlockBytes(layout);
  };
  if (std::equal(table.caches_.begin(), table.caches_.end(), table.layouts_.begin(),
                 table.layouts_.end(), fits)) {
    return table;
  }
  return absl::InvalidArgumentError("the blocks of the hand-over do not fit its layouts");
}

absl::StatusOr<Extents> BlockTable::ResolveAll(const AddressSpace& space) const {
  return space.Resolve(absl::MakeConstSpan(caches_), scope_);
}

absl::StatusOr<Extents> BlockTable::Resolve(const AddressSpace& space,
                                            absl::Span<const uint64_t> selection,
                                            uint32_t ready_layers) const {
  ASSIGN_OR_RETURN(std::vector<ipc::Part> parts, ipc::DecodeSelection(selection));
  size_t listed = 0;
  for (auto& [header, list] : parts) {
    if (header.kind != ipc::PartKind::kTableBlocks || header.cache >= caches_.size() ||
        header.stride != 0) {
      return absl::InvalidArgumentError("the claim names a cache that was not offered");
    }
    const ipc::Part& cache = caches_[header.cache];
    const uint64_t first = list[0];
    const uint64_t count = list[1];
    const uint64_t ready_tensors = uint64_t{cache.header.tensor_count} / layers() * ready_layers;
    if (first > cache.list.size() || count > cache.list.size() - first ||
        (listed += count) > ipc::kMaxSelectionWords ||
        uint64_t{header.first_tensor} + header.tensor_count > ready_tensors) {
      return absl::OutOfRangeError("the claim reaches beyond what is offered and ready");
    }
    header.kind = ipc::PartKind::kBlocks;
    header.cache = cache.header.cache;
    list = cache.list.subspan(first, count);
  }
  return space.Resolve(absl::MakeConstSpan(parts), scope_);
}

}  // namespace npulink::daemon
