#include "daemon/desk/offered.h"

#include <cstring>

#include "proto/ipc/status_macros.h"

namespace npulink::daemon {

absl::StatusOr<Extents> Offered::Resolve(absl::Span<const ipc::Part> claimed) const {
  RETURN_IF_ERROR(side->CheckHeld());
  ASSIGN_OR_RETURN(const std::vector<ipc::Part> caches, ipc::DecodeSelection(selection));
  std::vector<uint64_t> words;
  for (auto [header, list] : claimed) {
    if (header.kind != ipc::PartKind::kBlocks || list.size() != 2 || list[0] >= caches.size()) {
      return absl::InvalidArgumentError("the claim names a cache that was not offered");
    }
    const ipc::Part& cache = caches[list[0]];
    const uint64_t ready_tensors = uint64_t{cache.header.tensor_count} / layers * ready_layers;
    if (list[1] > cache.list.size() || header.stride == 0 ||
        cache.header.length % header.stride != 0 ||
        uint64_t{header.first_tensor} + header.tensor_count > ready_tensors) {
      return absl::OutOfRangeError("the claim reaches beyond what is offered and ready");
    }
    const absl::Span<const uint64_t> blocks = cache.list.subspan(list[1]);
    const uint64_t rows = cache.header.length / header.stride;
    if (rows > ipc::kMaxSelectionWords ||
        words.size() + ipc::kPartHeaderWords + rows * blocks.size() > ipc::kMaxSelectionWords) {
      return absl::InvalidArgumentError(
          "a claim that splits heads may have 2,097,152 tokens; split the hand-over");
    }

    header.cache = cache.header.cache;
    header.list_words = rows * blocks.size();
    words.resize(words.size() + ipc::kPartHeaderWords);
    std::memcpy(&words[words.size() - ipc::kPartHeaderWords], &header, sizeof(header));
    for (const uint64_t block : blocks) {
      for (uint64_t row = 0; row < rows; ++row) words.push_back(block * rows + row);
    }
  }
  return side->memory().space.Resolve(words, scope);
}

}  // namespace npulink::daemon
