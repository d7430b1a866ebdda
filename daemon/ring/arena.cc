#include "daemon/ring/arena.h"

#include "proto/base/status_macros.h"
#include "proto/ipc/selection.h"

namespace npulink::daemon {
namespace {

absl::Status CheckSpan(ipc::ArenaSpan span) {
  if (span.words <= ipc::kMaxSelectionWords && span.offset <= ipc::kArenaWords - span.words) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError("the list of pieces lies outside the ring");
}

bool HoldsMessage(size_t words, uint64_t bytes) {
  return words > 0 && bytes <= (words - 1) * sizeof(uint64_t);
}

}  // namespace

absl::StatusOr<std::vector<uint64_t>> ReadWords(const ipc::SessionRing& ring, ipc::ArenaSpan span) {
  RETURN_IF_ERROR(CheckSpan(span));
  const uint64_t* first = ring.arena.data() + span.offset;
  return std::vector<uint64_t>(first, first + span.words);
}

absl::StatusOr<std::string> ReadMessage(const ipc::SessionRing& ring, ipc::ArenaSpan span) {
  ASSIGN_OR_RETURN(const std::vector<uint64_t> words, ReadWords(ring, span));
  if (words.empty() || !HoldsMessage(words.size(), words[0]) || words[0] > ipc::kMaxCallBytes) {
    return absl::InvalidArgumentError("the call is malformed or too long");
  }
  return std::string(reinterpret_cast<const char*>(words.data() + 1), words[0]);
}

absl::Status WriteMessage(ipc::SessionRing& ring, ipc::ArenaSpan span, const std::string& message) {
  RETURN_IF_ERROR(CheckSpan(span));
  if (!HoldsMessage(span.words, message.size())) {
    return absl::InternalError("the reply is longer than the call expects");
  }
  uint64_t* const first = ring.arena.data() + span.offset;
  *first = message.size();
  message.copy(reinterpret_cast<char*>(first + 1), message.size());
  return absl::OkStatus();
}

}  // namespace npulink::daemon
