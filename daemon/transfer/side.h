// One end of a transfer.

#ifndef NPULINK_DAEMON_TRANSFER_SIDE_H_
#define NPULINK_DAEMON_TRANSFER_SIDE_H_

#include <atomic>
#include <memory>
#include <optional>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "daemon/memory/extents.h"
#include "daemon/memory/reduction.h"
#include "daemon/transfer/checksums.h"
#include "daemon/transfer/conduit.h"
#include "driver/transport.h"

namespace npulink::daemon {

// Whatever may touch the transfer's memory holds this, and the result is reported when the last of
// them lets go. So no result can come before its fence. Revoking it cancels the transfer.
class Side : public Revocable {
 public:
  // Runs on any thread.
  using Done = absl::AnyInvocable<void(absl::Status)>;

  // A copy within a session has no conduit. The end that did not ask for the transfer has no
  // `done`.
  Side(Extents extents, std::shared_ptr<ClientMemory> memory, std::shared_ptr<Conduit> conduit,
       Done done = nullptr)
      : extents_(std::move(extents)),
        memory_(std::move(memory)),
        conduit_(std::move(conduit)),
        done_(std::move(done)) {}

  ~Side();

  const Extents& extents() const { return extents_; }
  ClientMemory& memory() const { return *memory_; }
  Conduit* conduit() const { return conduit_.get(); }
  // The view of the back end that does its work: its client context's, or else its session's.
  driver::Device& device() const { return device_ != nullptr ? *device_ : *memory_->device; }
  void set_device(std::shared_ptr<driver::Device> device) { device_ = std::move(device); }

  // Of a source that is read for a claim. The offer has no result while this lives.
  void set_offer(std::shared_ptr<const Side> offer) { offer_ = std::move(offer); }
  bool serves_offer() const { return offer_ != nullptr; }
  // Before it has any window. They are null without this, and belong to the path's loop.
  void EnableChecksums() { checksums_ = std::make_unique<Checksums>(); }
  Checksums* checksums() const { return checksums_.get(); }

  // Why the transfer must stop, if it must.
  absl::Status CheckHeld() const;
  // Whether the only reason is that the other end of its channel has gone.
  bool LostOnlyOtherEnd() const;

  // Of a destination, before it has any window.
  void set_reduction(Reduction reduction) { reduction_ = reduction; }
  // The same, for one that has a byte twice: each chunk lands before the next is read, and the
  // pieces of a chunk land in their order.
  void LandInOrder() { in_order_ = true; }
  bool in_order() const { return in_order_; }

  // Before it has any window. Threads that come to a chunk after this time leave it alone, so that
  // a daemon or a process that wakes up late writes nothing more.
  void set_deadline(driver::Clock::time_point deadline) { deadline_ = deadline; }
  driver::Clock::time_point deadline() const { return deadline_; }

  // On the path's loop. Gives the one that it replaces.
  Done ReplaceDone(Done done) { return std::exchange(done_, std::move(done)); }
  // Whether its chunks pass through host buffers, because its lane or its checksums cannot touch
  // its memory.
  bool bounced() const {
    return extents_.opaque() && !absorbs() && conduit_ != nullptr &&
           (conduit_->path.get() != memory_->local_path || checksums_ != nullptr);
  }
  // Whether its chunks pass through memory that is scarce: staging slots, scratch or host buffers.
  bool indirect() const { return extents_.staged() || absorbs() || bounced(); }

  // These need some bytes. The size of chunk that suits a destination; a chunk's memory, unless it
  // is staged or bounced; and what is left to do when a chunk has arrived in a destination's
  // window.
  uint32_t ChunkBytes(uint32_t least, uint32_t most) const;
  static driver::Window WindowOn(const std::shared_ptr<Side>& side, const driver::Chunk& chunk);
  absl::Status Absorb(const driver::Chunk& chunk, const driver::Window& window) const;

  // For a bounced side: an empty host buffer for the chunk; one with the chunk's bytes; and moving
  // a buffer's bytes to their place. `done` runs on a worker, unless the side has ended.
  using Bounced = absl::AnyInvocable<void(absl::StatusOr<driver::Window>)>;
  absl::StatusOr<driver::Window> EmptyBuffer(const driver::Chunk& chunk) const;
  static void FillBuffer(std::shared_ptr<Side> side, const driver::Chunk& chunk, Bounced done);
  static void DrainBuffer(std::shared_ptr<Side> side, const driver::Chunk& chunk,
                          driver::Window buffer, Bounced done);

  // Once, on the path's loop.
  void End(absl::Status result) {
    result_ = std::move(result);
    ended_ = true;
  }
  bool ended() const { return ended_; }

 private:
  // Whether its chunks arrive in scratch memory. A lane may fill a window's spans in any order.
  bool absorbs() const { return reduction_ || (in_order_ && !extents_.staged()); }
  driver::Spans PlaceOf(const driver::Chunk& chunk) const;

  const Extents extents_;
  const std::shared_ptr<ClientMemory> memory_;
  const std::shared_ptr<Conduit> conduit_;
  std::shared_ptr<driver::Device> device_;
  std::shared_ptr<const Side> offer_;
  std::unique_ptr<Checksums> checksums_;
  std::optional<Reduction> reduction_;
  bool in_order_ = false;
  driver::Clock::time_point deadline_ = driver::Clock::time_point::max();
  Done done_;
  absl::Status result_;
  std::atomic<bool> ended_ = false;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TRANSFER_SIDE_H_
