// Hands out parts of a range of offsets. Not thread-safe.

#ifndef NPULINK_CLIENT_CORE_MEMORY_SPAN_ALLOCATOR_H_
#define NPULINK_CLIENT_CORE_MEMORY_SPAN_ALLOCATOR_H_

#include <cstdint>
#include <optional>
#include <vector>

namespace npulink::internal {

// Takes the lowest span that fits, which keeps to pages that are already warm. In steady use it
// calls no allocator itself.
class SpanAllocator {
 public:
  // Spans are whole grains, at least one. `capacity` is a multiple of `grain`.
  SpanAllocator(uint64_t capacity, uint64_t grain);

  // The span's offset, or nothing if no gap is large enough.
  std::optional<uint64_t> Allocate(uint64_t length);
  // Takes back exactly what one Allocate asked for.
  void Free(uint64_t offset, uint64_t length);

 private:
  struct Gap {
    uint64_t begin;
    uint64_t end;
  };

  uint64_t WholeGrains(uint64_t length) const;

  uint64_t capacity_;
  uint64_t grain_;
  // The gaps are in order, and never adjacent.
  std::vector<Gap> gaps_;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_MEMORY_SPAN_ALLOCATOR_H_
