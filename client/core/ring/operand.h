// What a task keeps in the ring's arena, and how that is encoded.

#ifndef NPULINK_CLIENT_CORE_RING_OPERAND_H_
#define NPULINK_CLIENT_CORE_RING_OPERAND_H_

#include <cstdint>
#include <string>
#include <variant>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "npulink/selection.h"

namespace npulink::internal {

struct RoomForReply {
  uint32_t bytes = 0;
  // The room holds this at first.
  absl::string_view request;
};

// The string is a serialized message.
using Operand = std::variant<Selection, absl::string_view, RoomForReply>;

absl::StatusOr<uint32_t> EncodedWords(const Operand& operand);
void Encode(const Operand& operand, uint64_t* out);
std::string DecodeReply(absl::Span<const uint64_t> room);

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_RING_OPERAND_H_
