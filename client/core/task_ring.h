// The client's end of the task ring (proto/ipc/ring.h). Thread-safe. It has no thread of its own:
// whoever waits reads the completions for all. A task that succeeds allocates nothing.

#ifndef NPULINK_CLIENT_CORE_TASK_RING_H_
#define NPULINK_CLIENT_CORE_TASK_RING_H_

#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/core/region_table.h"
#include "client/core/shared_ring.h"
#include "client/core/span_allocator.h"
#include "client/core/threads.h"
#include "npulink/selection.h"
#include "proto/ipc/ring.h"

namespace npulink::internal {

// The protocol carries 1 ms to 49 days.
absl::StatusOr<std::chrono::milliseconds> CheckTimeout(std::chrono::milliseconds timeout);

struct Transfer {
  ipc::TaskKind kind{};
  uint32_t endpoint = 0;
  // The cluster id of a link, or the handle of a keyed channel.
  uint64_t target = 0;
  Selection source;
  Selection destination;
  uint8_t flags = 0;
};

class TaskRing {
 public:
  enum class Ticket : uint32_t {};

  using Lock = std::unique_lock<std::mutex>;
  // Whether a task may take a ticket, and these words of the arena.
  using Admission = absl::FunctionRef<bool(uint32_t free_tickets, uint32_t words)>;

  // Gets the completions of all tasks that name a stream. Called with the lock.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void OnCompletion(const ipc::Task& task, const ipc::Completion& completion,
                              absl::Status result) = 0;
    virtual void OnClosed() = 0;
  };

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

  // The rest is for the listener, which shares the ring's lock so that queueing takes only one.
  void set_listener(Listener* listener) { listener_ = listener; }
  // Also reads the completions.
  Lock Acquire();
  // Reads those that may start a callback as they come, until the ring is closed.
  void WatchNotices();

  // These need the lock, and those that take it may drop it for a while.
  const absl::Status& closed() const { return closed_; }
  // Gives the task its ticket and, unless they are null, its selections. It waits as Submit does;
  // without a deadline, for as long as a control call would. Send must follow a success.
  absl::Status Prepare(
      Lock& lock, ipc::Task& task, const Selection* source, const Selection* destination,
      std::optional<Deadline> deadline,
      Admission admits = [](uint32_t /*free_tickets*/, uint32_t /*words*/) { return true; });
  // These return without the lock.
  void Send(Lock& lock, const ipc::Task& task);
  void Resume(Lock& lock, uint32_t ticket, const absl::Status& result);
  // False if the deadline comes or the ring is closed before the completions make `done` true.
  bool Await(Lock& lock, Deadline deadline, absl::FunctionRef<bool()> done);
  // False if the daemon has claimed the task. Its completion comes in either case.
  bool Withdraw(uint32_t ticket);
  // Until that completion.
  void MarkUnfenced(uint32_t ticket);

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
    ipc::Task task;
  };

  // Takes a ticket and room in the arena, and fills in the task's fields for them.
  bool TryReserve(ipc::Task& task, Admission admits);
  absl::Status AwaitFenced(Lock& lock, uint32_t ticket, Deadline deadline);
  // For waits on what a completion may bring about, but does not announce.
  void Pause(Lock& lock, Deadline until);

  // These need the lock.
  absl::Status ResultOf(uint32_t ticket, absl::StatusCode code) const;
  void ReadCompletions();
  std::optional<absl::Status> TakeResult(uint32_t ticket);
  void Recycle(uint32_t ticket);
  std::vector<Range> LocalMemory(uint32_t ticket) const;

  const SharedRing& ring_;
  RegionTable& regions_;
  Listener* listener_ = nullptr;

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
