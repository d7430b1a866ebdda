// Names the bytes at one end of a transfer.

#ifndef NPULINK_SELECTION_H_
#define NPULINK_SELECTION_H_

#include <array>
#include <cstdint>
#include <variant>

#include "absl/types/span.h"

namespace npulink {

// Something repeats `count` times, each `stride` bytes after the one before.
struct Rows {
  uint64_t count = 1;
  uint64_t stride = 0;
};

// The same blocks of consecutive tensors of a cache, taken tensor by tensor.
struct Blocks {
  uint64_t cache = 0;
  uint32_t first_tensor = 0;
  uint32_t tensor_count = 0;
  // In any order. Those of a source may repeat.
  absl::Span<const uint64_t> indices;
  // The part of each block to take, in bytes.
  uint64_t offset = 0;
  uint64_t length = 0;
  // Cuts the tensors into blocks of this many bytes. 0 takes the cache's own block size.
  uint64_t stride = 0;
  // Refuse a cache that has other tensors than these.
  bool all_tensors = false;
  // Refuse a cache whose block size is not `length`.
  bool whole_blocks = false;
  // The part of each block repeats by these, the outer rows first. So one head of a block that
  // holds [token][head] is {{tokens, heads * length}}.
  std::array<Rows, 2> rows;
};

// Bytes of one region, by their address in the process that registered it.
struct Range {
  uint64_t address = 0;
  uint64_t length = 0;
};

// A transfer reads its source selection in order and fills its destination in order, so the two
// must hold the same number of bytes. It is refused if its destination has a byte twice, or one of
// its source's. A selection only borrows its lists, for the call.
using Selection = std::variant<absl::Span<const Blocks>, absl::Span<const Range>>;

}  // namespace npulink

#endif  // NPULINK_SELECTION_H_
