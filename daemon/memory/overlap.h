// Finds the bytes that a transfer would write twice, or both read and write. Its chunks land in any
// order, so such bytes would end up as a mixture.

#ifndef NPULINK_DAEMON_MEMORY_OVERLAP_H_
#define NPULINK_DAEMON_MEMORY_OVERLAP_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "daemon/memory/extents.h"

namespace npulink::daemon {

// These give the client's address of such a byte, if there is one. Their cost grows with tensors
// plus blocks, unless different parts of a selection lie interleaved in memory.
absl::StatusOr<std::optional<uint64_t>> FindRepeatedByte(const Extents& destination);
// Both ends must be in one process. One piece that is copied onto itself does not count.
absl::StatusOr<std::optional<uint64_t>> FindSharedByte(const Extents& source,
                                                       const Extents& destination);

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_MEMORY_OVERLAP_H_
