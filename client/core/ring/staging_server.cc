#include "client/core/ring/staging_server.h"

#include <array>
#include <utility>

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "client/core/base/waiting.h"
#include "client/core/memory/pages.h"
#include "proto/base/status_macros.h"

namespace npulink::internal {

namespace {

// The daemon takes the first slots of each half, and the kernel copies huge pages twice as fast.
void PrepareBusiestSlots(const ipc::SessionRing& ring) {
  constexpr uint64_t kBusyBytes = 8 << 20;
  for (const uint64_t slot : {0U, ipc::kStagingSlots / 2}) {
    PrepareSharedPages(
        {reinterpret_cast<uintptr_t>(ring.skew.data()) + slot * ipc::kStagingSlotBytes,
         kBusyBytes});
  }
}

}  // namespace

StagingServer::StagingServer(const SharedRing& ring, RegionTable& regions, TaskRing& tasks)
    : ring_(ring), regions_(regions), tasks_(tasks) {}

absl::Status StagingServer::Start() {
  const base::Lock lock(thread_mutex_);
  if (!std::exchange(needed_, true)) PrepareBusiestSlots(*ring_);
  return StartIfDue();
}

absl::Status StagingServer::Resume() {
  const base::Lock lock(thread_mutex_);
  suspended_ = false;
  // The daemon counts on from the orders that were served.
  ring_->orders_posted.store(ring_->orders_served.load());
  return StartIfDue();
}

absl::Status StagingServer::StartIfDue() {
  if (!needed_ || suspended_ || thread_.joinable()) return absl::OkStatus();
  ASSIGN_OR_RETURN(
      thread_, base::StartThread("npulink-staging",
                                 [this, served = ring_->orders_served.load()] { Run(served); }));
  return absl::OkStatus();
}

void StagingServer::Suspend() {
  const base::Lock lock(thread_mutex_);
  suspended_ = true;
  if (!thread_.joinable()) return;
  // Waking alone would miss a thread that is about to sleep.
  ring_->orders_posted.fetch_add(1);
  base::FutexWakeAll(ring_->orders_posted);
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
    if (regions_.AnyUnfenced()) const base::Lock read_completions(tasks_);
    const uint32_t slot = ring_->order_queue[served % ipc::kStagingSlots].load();
    if (slot < ipc::kStagingSlots) {
      std::atomic<ipc::OrderState>& state = ring_->orders[slot].state;
      auto expected = ipc::OrderState::kPosted;
      if (state.compare_exchange_strong(expected, ipc::OrderState::kClaimed)) state = Serve(slot);
    }
    ring_->orders_served.store(++served);
    ring_.WakeDaemon();
  }
}

ipc::OrderState StagingServer::Serve(uint32_t slot) {
  using enum ipc::OrderState;
  const ipc::StagingOrder& order = ring_->orders[slot];
  if (order.piece_count > ipc::kStagingPieces || order.slot_offset > ipc::kStagingSlotBytes) {
    return kUnregistered;
  }
  if (Clock::now().time_since_epoch() >= std::chrono::nanoseconds(order.deadline_ns)) return kLate;

  const absl::Span<const ipc::StagingOrder::Piece> pieces(order.pieces.data(), order.piece_count);
  std::array<iovec, ipc::kStagingPieces> own;
  int count = 0;
  uint64_t bytes = 0;
  for (const auto& piece : pieces) {
    if (piece.length > ipc::kStagingSlotBytes - order.slot_offset - bytes) return kUnregistered;
    bytes += piece.length;
    own[count++] = {reinterpret_cast<void*>(piece.address), piece.length};
  }
  const off_t offset =
      &ring_->slots[slot][order.slot_offset] - reinterpret_cast<const std::byte*>(&*ring_);
#ifdef __SANITIZE_THREAD__
  // The daemon orders this copy with the application's accesses, which ThreadSanitizer cannot see.
  const auto copy = [slot](auto... arguments) {
    return syscall(ipc::IsFilledByClient(slot) ? SYS_pwritev : SYS_preadv, arguments..., 0L);
  };
#else
  const auto copy = ipc::IsFilledByClient(slot) ? pwritev : preadv;
#endif
  ssize_t copied = 0;
  const bool allowed = regions_.CopyIfAllowed(
      pieces, [&] { copied = copy(ring_.memory_fd(), own.data(), count, offset); });
  if (!allowed) return kUnregistered;
  return std::cmp_equal(copied, bytes) ? kServed : kUnmapped;
}

}  // namespace npulink::internal
