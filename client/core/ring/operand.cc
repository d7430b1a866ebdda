#include "client/core/ring/operand.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "proto/ipc/ring.h"
#include "proto/ipc/selection.h"

namespace npulink::internal {
namespace {

static_assert(sizeof(Range) == 2 * sizeof(uint64_t));
static_assert(2 * ipc::kMaxSelectionWords <= ipc::kArenaWords);

absl::StatusOr<uint32_t> SelectionWords(const Selection& selection) {
  size_t words = 0;
  if (const auto* ranges = std::get_if<absl::Span<const Range>>(&selection)) {
    words = ipc::kPartHeaderWords + 2 * ranges->size();
  } else {
    for (const Blocks& blocks : std::get<absl::Span<const Blocks>>(selection)) {
      words += ipc::kPartHeaderWords + blocks.indices.size();
    }
  }
  if (words <= ipc::kMaxSelectionWords) return static_cast<uint32_t>(words);
  return absl::InvalidArgumentError(
      "a transfer lists at most 1,048,576 ranges or 2,097,152 blocks on each side; split it");
}

uint64_t* EncodePart(const ipc::PartHeader& header, const void* list, uint64_t* out) {
  std::memcpy(out, &header, sizeof(header));
  out += ipc::kPartHeaderWords;
  if (header.list_words != 0) std::memcpy(out, list, header.list_words * sizeof(uint64_t));
  return out + header.list_words;
}

void EncodeSelection(const Selection& selection, uint64_t* out) {
  if (const auto* ranges = std::get_if<absl::Span<const Range>>(&selection)) {
    EncodePart({.kind = ipc::PartKind::kRanges, .list_words = 2 * ranges->size()}, ranges->data(),
               out);
    return;
  }
  for (const Blocks& blocks : std::get<absl::Span<const Blocks>>(selection)) {
    out = EncodePart({.kind = ipc::PartKind::kBlocks,
                      .flags = (blocks.all_tensors ? ipc::PartHeader::kAllTensors : 0) |
                               (blocks.whole_blocks ? ipc::PartHeader::kWholeBlocks : 0),
                      .list_words = blocks.indices.size(),
                      .cache = blocks.cache,
                      .first_tensor = blocks.first_tensor,
                      .tensor_count = blocks.tensor_count,
                      .offset = blocks.offset,
                      .length = blocks.length,
                      .stride = blocks.stride,
                      .rows = std::bit_cast<std::array<ipc::Rows, 2>>(blocks.rows)},
                     blocks.indices.data(), out);
  }
}

absl::string_view MessageIn(const Operand& operand) {
  const auto* const room = std::get_if<RoomForReply>(&operand);
  return room == nullptr ? std::get<absl::string_view>(operand) : room->request;
}

uint32_t MessageWords(size_t bytes) {
  return static_cast<uint32_t>(1 + (bytes + sizeof(uint64_t) - 1) / sizeof(uint64_t));
}

}  // namespace

absl::StatusOr<uint32_t> EncodedWords(const Operand& operand) {
  if (const auto* selection = std::get_if<Selection>(&operand)) return SelectionWords(*selection);
  const auto* const room = std::get_if<RoomForReply>(&operand);
  const size_t bytes =
      std::max<size_t>(MessageIn(operand).size(), room == nullptr ? 0 : room->bytes);
  if (bytes <= ipc::kMaxCallBytes) return MessageWords(bytes);
  return absl::InvalidArgumentError(absl::StrCat("a text of ", bytes, " bytes is too long"));
}

void Encode(const Operand& operand, uint64_t* out) {
  if (const auto* selection = std::get_if<Selection>(&operand))
    return EncodeSelection(*selection, out);
  *out = MessageIn(operand).copy(reinterpret_cast<char*>(out + 1), absl::string_view::npos);
}

std::string DecodeReply(absl::Span<const uint64_t> room) {
  return {reinterpret_cast<const char*>(room.data() + 1),
          std::min<size_t>(room[0], (room.size() - 1) * sizeof(uint64_t))};
}

}  // namespace npulink::internal
