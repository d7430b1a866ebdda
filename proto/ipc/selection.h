// The encoded form of one end of a transfer, as it lies in a client's arena and as it goes to the
// peer daemon: a run of parts, each a header and a list. Everything is little-endian.

#ifndef NPULINK_PROTO_IPC_SELECTION_H_
#define NPULINK_PROTO_IPC_SELECTION_H_

#include <array>
#include <bit>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace npulink::ipc {

static_assert(std::endian::native == std::endian::little);

// A selection has room for a million ranges or two million blocks.
inline constexpr size_t kMaxSelectionWords = (size_t{1} << 21) + 2048;

enum class PartKind : uint32_t {
  kBlocks = 1,  // The list holds block indices.
  kRanges = 2,  // The list holds addresses and lengths in turn.
  // This kind is for hand-overs. `cache` counts the hand-over's caches, and the list holds a place
  // in the request's list of blocks and a number of blocks.
  kTableBlocks = 3,
};

// Something repeats `count` times, each `stride` bytes after the one before.
struct Rows {
  uint64_t count = 1;
  uint64_t stride = 0;
};

// The fields after `list_words` are those of npulink::Blocks.
struct PartHeader {
  static constexpr uint32_t kAllTensors = 1;
  static constexpr uint32_t kWholeBlocks = 2;

  PartKind kind{};
  uint32_t flags = 0;
  uint64_t list_words = 0;
  uint64_t cache = 0;
  uint32_t first_tensor = 0;
  uint32_t tensor_count = 0;
  uint64_t offset = 0;
  uint64_t length = 0;
  uint64_t stride = 0;
  // The outer rows come first.
  std::array<Rows, 2> rows;
};
static_assert(sizeof(PartHeader) == 88);

inline constexpr size_t kPartHeaderWords = sizeof(PartHeader) / sizeof(uint64_t);

struct Part {
  PartHeader header;
  absl::Span<const uint64_t> list;
};

// This sets the header's `list_words`.
void AppendPart(PartHeader header, absl::Span<const uint64_t> list, std::vector<uint64_t>& words);

// Checks the framing only. The parts point into `words`.
absl::StatusOr<std::vector<Part>> DecodeSelection(absl::Span<const uint64_t> words);

}  // namespace npulink::ipc

#endif  // NPULINK_PROTO_IPC_SELECTION_H_
