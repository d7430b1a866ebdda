// Compares what the source read with what the destination received, chunk by chunk.

#ifndef NPULINK_DAEMON_TRANSFER_CHECKSUMS_H_
#define NPULINK_DAEMON_TRANSFER_CHECKSUMS_H_

#include <cstdint>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "daemon/stats/reason.h"
#include "daemon/transfer/message.h"
#include "driver/transport.h"

namespace npulink::daemon {

uint64_t Digest(absl::string_view bytes, uint64_t seed);

// This is the digest of a pull or a push, which carries it after its selection. A damaged block
// list must be refused before any byte moves, since it would have a push overwrite the wrong block.
uint64_t DigestOfRequest(const MessageHeader& header, absl::Span<const uint64_t> selection);

class Checksums {
 public:
  static uint64_t Of(const driver::Chunk& chunk, const driver::Window& window);

  // The destination calls these, in either order. The source's may come twice, if a rail has
  // failed.
  absl::Status NoteArrived(const driver::Chunk& chunk, const driver::Window& window);
  absl::Status NoteSent(uint64_t offset, uint64_t digest);
  uint64_t verified_bytes() const { return verified_bytes_; }

 private:
  struct Pair {
    std::optional<uint64_t> sent;
    std::optional<uint64_t> arrived;
    uint32_t length = 0;
  };

  absl::Status Compare(uint64_t offset);

  // The entries go by the chunk's offset.
  absl::flat_hash_map<uint64_t, Pair> open_;
  uint64_t verified_bytes_ = 0;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TRANSFER_CHECKSUMS_H_
