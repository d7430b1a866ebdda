// Names the bytes at one end of a transfer.

#ifndef NPULINK_SELECTION_H_
#define NPULINK_SELECTION_H_

#include <array>
#include <chrono>
#include <cstdint>
#include <variant>
#include <vector>

#include "absl/types/span.h"
#include "npulink/detail.h"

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
  // The indices may be in any order. Those of a source may repeat.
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

namespace detail {

static_assert(sizeof(Range) == sizeof(npulink_range));

// It borrows from the selection that it was made of. A short one takes no allocation.
class CSelection {
 public:
  explicit CSelection(const Selection& selection) {
    if (const auto* const ranges = std::get_if<absl::Span<const Range>>(&selection)) {
      selection_ = {nullptr, reinterpret_cast<const npulink_range*>(ranges->data()),
                    ranges->size()};
      return;
    }
    const auto parts = std::get<absl::Span<const Blocks>>(selection);
    if (parts.size() > few_.size()) many_.resize(parts.size());
    npulink_blocks* next = many_.empty() ? few_.data() : many_.data();
    selection_ = {next, nullptr, parts.size()};
    for (const Blocks& part : parts) {
      *next++ = {
          sizeof(npulink_blocks),
          part.cache,
          part.first_tensor,
          part.tensor_count,
          part.indices.data(),
          part.indices.size(),
          part.offset,
          part.length,
          part.stride,
          {{part.rows[0].count, part.rows[0].stride}, {part.rows[1].count, part.rows[1].stride}},
          NPULINK_BLOCKS_IN_ROWS | Flag(part.all_tensors, NPULINK_BLOCKS_ALL_TENSORS) |
              Flag(part.whole_blocks, NPULINK_BLOCKS_WHOLE_BLOCKS)};
    }
  }
  CSelection(const CSelection&) = delete;
  CSelection& operator=(const CSelection&) = delete;

  npulink_selection get() const { return selection_; }

 private:
  std::array<npulink_blocks, 4> few_;
  std::vector<npulink_blocks> many_;
  npulink_selection selection_{};
};

class CTransfer {
 public:
  CTransfer(const Selection& source, const Selection& destination,
            std::chrono::milliseconds timeout, uint32_t flags = 0)
      : source_(source),
        destination_(destination),
        transfer_{sizeof(npulink_transfer), source_.get(), destination_.get(), timeout.count(),
                  flags} {}

  const npulink_transfer* get() const { return &transfer_; }

 private:
  const CSelection source_;
  const CSelection destination_;
  const npulink_transfer transfer_;
};

}  // namespace detail

}  // namespace npulink

#endif  // NPULINK_SELECTION_H_
