#include "client/core/memory/span_allocator.h"

#include <algorithm>

namespace npulink::internal {

SpanAllocator::SpanAllocator(uint64_t capacity, uint64_t grain)
    : capacity_(capacity), grain_(grain), gaps_{{0, capacity}} {}

std::optional<uint64_t> SpanAllocator::Allocate(uint64_t length) {
  if (length > capacity_) return std::nullopt;
  const uint64_t needed = WholeGrains(length);
  const auto gap = std::find_if(gaps_.begin(), gaps_.end(),
                                [&](const Gap& each) { return each.end - each.begin >= needed; });
  if (gap == gaps_.end()) return std::nullopt;
  const uint64_t offset = gap->begin;
  gap->begin += needed;
  if (gap->begin == gap->end) gaps_.erase(gap);
  return offset;
}

void SpanAllocator::Free(uint64_t offset, uint64_t length) {
  const uint64_t end = offset + WholeGrains(length);
  const auto next = std::partition_point(gaps_.begin(), gaps_.end(),
                                         [&](const Gap& gap) { return gap.begin < offset; });
  const bool joins_previous = next != gaps_.begin() && (next - 1)->end == offset;
  const bool joins_next = next != gaps_.end() && next->begin == end;
  if (joins_previous && joins_next) {
    (next - 1)->end = next->end;
    gaps_.erase(next);
  } else if (joins_previous) {
    (next - 1)->end = end;
  } else if (joins_next) {
    next->begin = offset;
  } else {
    gaps_.insert(next, {offset, end});
  }
}

uint64_t SpanAllocator::WholeGrains(uint64_t length) const {
  return std::max((length + grain_ - 1) / grain_ * grain_, grain_);
}

}  // namespace npulink::internal
