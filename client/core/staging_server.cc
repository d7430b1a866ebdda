#include "client/core/staging_server.h"

#include "client/core/threads.h"
#include "proto/ipc/bulk_copy.h"
#include "proto/ipc/status_macros.h"

namespace npulink::internal {
namespace {

// An order this large is most likely part of a transfer that no cache would hold.
constexpr uint64_t kStreamedBytes = ipc::kStagingSlotBytes / 2;

}  // namespace

StagingServer::StagingServer(const SharedRing& ring, RegionTable& regions, TaskRing& tasks)
    : ring_(ring), regions_(regions), tasks_(tasks) {}

absl::Status StagingServer::Start() {
  const std::lock_guard lock(thread_mutex_);
  needed_ = true;
  return StartIfDue();
}

absl::Status StagingServer::Resume() {
  const std::lock_guard lock(thread_mutex_);
  suspended_ = false;
  // The daemon counts on from the orders that were served.
  ring_->orders_posted.store(ring_->orders_served.load());
  return StartIfDue();
}

absl::Status StagingServer::StartIfDue() {
  if (!needed_ || suspended_ || thread_.joinable()) return absl::OkStatus();
  ASSIGN_OR_RETURN(thread_,
                   StartThread("npulink-staging",
                               [this, served = ring_->orders_served.load()] { Run(served); }));
  return absl::OkStatus();
}

void StagingServer::Suspend() {
  const std::lock_guard lock(thread_mutex_);
  suspended_ = true;
  if (!thread_.joinable()) return;
  Interrupt(ring_->orders_posted);
  thread_.join();
}

void StagingServer::Run(uint32_t served) {
  while (true) {
    // Read before the flag, since Suspend spoils the counter.
    const uint32_t posted = ring_->orders_posted.load();
    if (suspended_) return;
    if (posted == served) {
      AwaitChange(ring_->orders_posted, posted, ring_->order_sleepers, Deadline::max());
      continue;
    }
    // The task that left memory unfenced may have ended with nobody there to see it.
    if (regions_.AnyUnfenced()) tasks_.Collect();
    const uint32_t slot = ring_->order_queue[served % ipc::kStagingSlots].load();
    if (slot < ipc::kStagingSlots) {
      ring_->orders[slot].refused.store(Serve(slot) ? 0 : 1, std::memory_order_relaxed);
    }
    ring_->orders_served.store(++served);
    ring_.WakeDaemon();
  }
}

bool StagingServer::Serve(uint32_t slot) {
  const ipc::StagingOrder& order = ring_->orders[slot];
  if (order.piece_count > ipc::kStagingPieces || order.slot_offset > ipc::kStagingSlotBytes) {
    return false;
  }
  const absl::Span<const ipc::StagingOrder::Piece> pieces(order.pieces.data(), order.piece_count);
  uint64_t room = ipc::kStagingSlotBytes - order.slot_offset;
  for (const auto& piece : pieces) {
    if (piece.length > room) return false;
    room -= piece.length;
  }

  return regions_.CopyIfAllowed(pieces, [&] {
    using enum ipc::BulkCopy::Destination;
    const bool large = ipc::kStagingSlotBytes - order.slot_offset - room >= kStreamedBytes;
    const ipc::BulkCopy copy(!ipc::IsFilledByClient(slot) && large ? kStreamed : kCached);
    std::byte* staged = ring_->slots[slot].data() + order.slot_offset;
    for (const auto& piece : pieces) {
      void* own = reinterpret_cast<void*>(piece.address);
      if (ipc::IsFilledByClient(slot)) {
        copy(staged, own, piece.length);
      } else {
        copy(own, staged, piece.length);
      }
      staged += piece.length;
    }
  });
}

}  // namespace npulink::internal
