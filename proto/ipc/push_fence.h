// What the library and the daemon agree on about a push that fails.

#ifndef NPULINK_PROTO_IPC_PUSH_FENCE_H_
#define NPULINK_PROTO_IPC_PUSH_FENCE_H_

#include <chrono>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace npulink::ipc {

// This says how long the source's daemon waits for word that the destination writes no more.
inline constexpr std::chrono::milliseconds kPushFenceTime{500};

// The push's result without that word.
inline absl::Status UnfencedPush(absl::string_view cause) {
  return absl::DataLossError(absl::StrCat(
      "the push is unfenced: its destination has not confirmed that it writes no more, so the "
      "blocks there may still change until their owner has unlinked or unregistered them; ",
      cause));
}

}  // namespace npulink::ipc

#endif  // NPULINK_PROTO_IPC_PUSH_FENCE_H_
