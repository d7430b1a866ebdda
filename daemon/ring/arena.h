// Copies out of and into a session's arena, which its client may be changing.

#ifndef NPULINK_DAEMON_RING_ARENA_H_
#define NPULINK_DAEMON_RING_ARENA_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/ipc/ring.h"

namespace npulink::daemon {

absl::StatusOr<std::vector<uint64_t>> ReadWords(const ipc::SessionRing& ring, ipc::ArenaSpan span);
absl::StatusOr<std::string> ReadMessage(const ipc::SessionRing& ring, ipc::ArenaSpan span);
absl::Status WriteMessage(ipc::SessionRing& ring, ipc::ArenaSpan span, const std::string& message);

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_RING_ARENA_H_
