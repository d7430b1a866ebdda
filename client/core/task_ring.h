// The client's end of the task ring (proto/ipc/ring.h). Thread-safe. It has no thread of its own:
// whoever waits reads the completions for all. A task that succeeds allocates nothing.

#ifndef NPULINK_CLIENT_CORE_TASK_RING_H_
#define NPULINK_CLIENT_CORE_TASK_RING_H_

#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/core/region_table.h"
#include "client/core/shared_ring.h"
#include "client/core/span_allocator.h"
#include "client/core/threads.h"
#include "npulink/selection.h"
#include "proto/ipc/ring.h"

namespace npulink::internal {

struct Transfer {
  ipc::TaskKind kind{};
  uint32_t endpoint = 0;
  uint64_t cluster_id = 0;
  Selection source;
  Selection destination;
};

class TaskRing {
 public:
  enum class Ticket : uint32_t {};

  TaskRing(const SharedRing& ring, RegionTable& regions);

  // Queues a task that the daemon ends at the deadline, and borrows nothing once it returns. It
  // waits, up to the deadline, while the ring is full or the task's memory is unfenced. The ticket
  // is the caller's until Wait or Abandon has given its result.
  absl::StatusOr<Ticket> Submit(const Transfer& transfer, Deadline deadline);

  // The task's result; or nothing, if it has not ended by `until`.
  std::optional<absl::Status> Wait(Ticket ticket, Deadline until);

  // Ends the task as timed out, within about 250 ms, unless it has a result already. If the daemon
  // has claimed it and stays silent, the result is kDataLoss and its memory is marked unfenced.
  absl::Status Abandon(Ticket ticket);

  // Submits and waits. Only a silent daemon makes it return after the deadline.
  absl::Status Run(const Transfer& transfer, Deadline deadline);

  // Reads the completions that nobody is waiting for, which may fence memory again.
  void Collect();

  // Gives every unfinished and later task this result. Nothing may touch their memory any more.
  void Close(absl::Status reason);

 private:
  enum class Phase {
    kFree,
    kPending,
    kCompleted,
    // Its caller has gone. The ticket is free once the completion comes.
    kOrphaned,
  };

  struct Entry {
    Phase phase = Phase::kFree;
    absl::StatusCode code{};
    ipc::ArenaSpan source;
    ipc::ArenaSpan destination;
    ipc::TaskKind kind{};
    uint32_t endpoint = 0;
  };

  // Takes a ticket and room in the arena, and fills in the task's fields for them.
  absl::Status Reserve(ipc::Task& task, Deadline deadline);
  absl::Status AwaitFenced(uint32_t ticket, Deadline deadline);
  // For waits on what a completion may bring about, but does not announce.
  void Pause(std::unique_lock<std::mutex>& lock, Deadline deadline);

  // These need the lock.
  void Publish(const ipc::Task& task);
  void ReadCompletions();
  std::optional<absl::Status> TakeResult(uint32_t ticket);
  void Recycle(uint32_t ticket);
  std::vector<Range> LocalMemory(uint32_t ticket) const;

  const SharedRing& ring_;
  RegionTable& regions_;

  // Guards the rest, and is taken before the region table's lock.
  std::mutex mutex_;
  absl::Status closed_;
  SpanAllocator arena_;
  // By ticket. It grows with the number of tasks in flight.
  std::vector<Entry> entries_;
  std::vector<uint32_t> free_tickets_;
  uint32_t submitted_ = 0;
  uint32_t completions_read_ = 0;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_TASK_RING_H_
