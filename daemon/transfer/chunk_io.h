// How the chunks at one end of a transfer get between its memory and its lane.

#ifndef NPULINK_DAEMON_TRANSFER_CHUNK_IO_H_
#define NPULINK_DAEMON_TRANSFER_CHUNK_IO_H_

#include <memory>
#include <optional>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "daemon/transfer/transfer_end.h"
#include "driver/transport.h"

namespace npulink::daemon {

// There are five ways, of which one is chosen for each end when its transfer begins:
//
//   direct    The lane touches the memory itself.
//   staged    The memory is private, so its process copies it through slots of its ring.
//   bounced   The lane cannot reach device memory, so the device copies it through host buffers.
//   reducing  A chunk arrives in scratch memory, and is then combined with the destination, or laid
//             over it piece by piece.
//   scattering  The same, for a destination of tiny pieces.
//
// The ways keep no state.
class ChunkIo {
 public:
  using End = std::shared_ptr<TransferEnd>;
  // A step gives its window at once, or else gives nothing and calls `done` on any thread. If the
  // transfer ends first, `done` may be dropped.
  using Step = std::optional<driver::Window>;
  using Done = absl::AnyInvocable<void(absl::StatusOr<driver::Window>)>;

  static const ChunkIo& For(const TransferEnd& end, Role role, const driver::Lane& lane);
  virtual ~ChunkIo() = default;

  virtual uint32_t max_chunk_bytes() const { return UINT32_MAX; }
  // Buffers are scarce, so a chunk that takes one counts as a large one, whatever its size.
  virtual bool takes_buffers() const { return true; }

  // At a source, this gives a window that holds the chunk's bytes.
  virtual Step Load(const End& end, const driver::Chunk& chunk, Done done) const = 0;
  // At a destination, these give an empty window, and move what has arrived in it to its place.
  virtual Step Reserve(const End& end, const driver::Chunk& chunk, Done done) const = 0;
  virtual Step Store(const End& end, const driver::Chunk& chunk, driver::Window arrived,
                     Done done) const = 0;
  // The transfer has failed, so the steps that still wait are to let go of it.
  virtual void Abandon(const TransferEnd& /*end*/) const {}
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TRANSFER_CHUNK_IO_H_
