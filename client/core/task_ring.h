// The client's end of the task ring (proto/ipc/ring.h). Thread-safe. It has no thread of its own:
// whoever waits reads the completions for all. A task that succeeds allocates nothing.

#ifndef NPULINK_CLIENT_CORE_TASK_RING_H_
#define NPULINK_CLIENT_CORE_TASK_RING_H_

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/core/operand.h"
#include "client/core/region_table.h"
#include "client/core/shared_ring.h"
#include "client/core/span_allocator.h"
#include "client/core/threads.h"
#include "npulink/endpoint.h"
#include "proto/ipc/ring.h"

namespace npulink::internal {

// The protocol carries 1 ms to 49 days.
absl::StatusOr<std::chrono::milliseconds> CheckTimeout(std::chrono::milliseconds timeout);

// How long after a task's deadline the daemon's own verdict, which names the cause, may take; and
// how long its answer to a cancel.
inline constexpr std::chrono::milliseconds kVerdictGrace{50};
inline constexpr std::chrono::milliseconds kCancelGrace{250};

// For a task that was withdrawn at its deadline.
absl::Status NeverStarted();

void SetTarget(ipc::Task& task, const Target& target);

// A task on no stream. It borrows its operands.
struct Transfer {
  ipc::Task ToTask() const;

  ipc::TaskKind kind{};
  uint32_t endpoint = 0;
  Target target;
  Operand source;
  Operand destination;
  uint8_t flags = 0;
  // Unless it is 0, memory that was registered after this region is out of its reach.
  uint64_t newest_region = 0;
};

class TaskRing {
 public:
  using Lock = std::unique_lock<std::mutex>;
  // Whether a task may take a ticket, and these words of the arena.
  using Admission = absl::FunctionRef<bool(uint32_t free_tickets, uint32_t words)>;

  // Gets a task's result and, of a call, its reply. Called with the lock.
  using Ended = absl::AnyInvocable<void(absl::StatusOr<std::string>)>;

  // Gets the completions of all tasks that name a stream. Called with the lock.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void OnCompletion(const ipc::Task& task, const ipc::Completion& completion,
                              absl::Status result) = 0;
    // The daemon has gone. It is to end each task of a stream, with EndLocally.
    virtual void OnLost(const absl::Status& reason) = 0;
    virtual void OnClosed() = 0;
  };

  TaskRing(const SharedRing& ring, RegionTable& regions);

  // Queues a task that the daemon ends at the deadline, and waits for it. It also waits while the
  // ring is full or the task's memory is unfenced. Only a silent daemon makes it return after the
  // deadline. If that has claimed the task, the result is kDataLoss and its memory is marked
  // unfenced. A call's reply goes to `reply`.
  absl::Status Run(const Transfer& transfer, Deadline deadline, std::string* reply = nullptr);

  // Waits until no push is under way.
  void AwaitPushes(Deadline deadline);

  // Reads the completions that nobody is waiting for, which may fence memory again.
  void Collect();

  // The daemon has gone, and nothing touches the memory or the ring any more. Fails every
  // unfinished task. Later ones wait for Reopen. A repeat only changes what they are told.
  void Suspend(Absence absence);
  void Reopen();

  // Gives every unfinished and later task this result. Nothing may touch their memory any more.
  void Close(absl::Status reason);

  // The rest is for the listener and the watcher, which share the ring's lock so that queueing
  // takes only one.
  void set_listener(Listener* listener) { listener_ = listener; }
  // Also reads the completions.
  Lock Acquire();
  // Reads those that may start a callback as they come, until the ring is closed.
  void WatchNotices();

  // These need the lock, and those that take it may drop it for a while.
  const absl::Status& closed() const { return closed_; }
  ipc::ModeRecords& modes() const { return ring_->modes; }
  // How long the daemon's answer to a cancel of the task may take.
  std::chrono::milliseconds CancelGraceOf(uint32_t ticket) const;
  // How often the daemon has gone; and why, if it has again since it had gone so often.
  uint64_t losses() const { return losses_; }
  absl::Status LossSince(uint64_t losses) const {
    return losses == losses_ ? absl::OkStatus() : loss_;
  }
  // Gives the task its ticket and, unless they are null, its operands. It waits as Run does;
  // without a deadline, for as long as a control call would. Send must follow a success.
  absl::Status Prepare(
      Lock& lock, ipc::Task& task, const Operand* source, const Operand* destination,
      std::optional<Deadline> deadline,
      Admission admits = [](uint32_t /*free_tickets*/, uint32_t /*words*/) { return true; });
  // Before Send, for a task on no stream that nobody waits for.
  void OnEnd(uint32_t ticket, Ended ended) { entries_[ticket].ended = std::move(ended); }
  // These return without the lock.
  void Send(Lock& lock, const ipc::Task& task);
  void Resume(Lock& lock, uint32_t ticket, const absl::Status& result);
  // False if the deadline comes or the ring is closed before the completions make `done` true.
  bool Await(Lock& lock, Deadline deadline, absl::FunctionRef<bool()> done);
  // As if the daemon had posted this completion.
  void EndLocally(uint32_t ticket, ipc::Verdict verdict, const absl::Status& reason);
  // False if the daemon has claimed the task. Its completion comes in either case.
  bool Withdraw(uint32_t ticket);
  // Both give the task up, so that nobody hears of that completion. The second is for a claimed
  // one, and gives its result.
  void Orphan(uint32_t ticket);
  absl::Status MarkUnfenced(uint32_t ticket);

 private:
  enum class Phase {
    kFree,
    // Its caller has not sent it yet.
    kPreparing,
    kPending,
    kCompleted,
    // Its caller has gone. The ticket is free once the completion comes.
    kOrphaned,
  };

  struct Entry {
    Phase phase = Phase::kFree;
    absl::StatusCode code{};
    ipc::Task task;
    Ended ended;
  };

  // Takes a ticket and room in the arena, and fills in the task's fields for them.
  bool TryReserve(ipc::Task& task, Admission admits);
  absl::Status AwaitFenced(Lock& lock, uint32_t ticket, Deadline deadline);
  // For waits on what a completion may bring about, but does not announce.
  void Pause(Lock& lock, Deadline until);

  // These need the lock.
  absl::Status ResultOf(uint32_t ticket, absl::StatusCode code) const;
  // The result of a task that ends without its daemon's word.
  absl::Status Unconfirmed(uint32_t ticket, const absl::Status& reason) const;
  void ReadCompletions();
  void Complete(const ipc::Completion& completion);
  std::string ReplyTo(const ipc::Task& task) const;
  // Nothing, if the task has not ended by `until`.
  std::optional<absl::Status> TakeResult(Lock& lock, uint32_t ticket, Deadline until,
                                         std::string* reply);
  void Recycle(uint32_t ticket);
  std::vector<Range> LocalMemory(uint32_t ticket) const;

  const SharedRing& ring_;
  RegionTable& regions_;
  Listener* listener_ = nullptr;

  // Guards the rest, and is taken before the region table's lock.
  std::mutex mutex_;
  absl::Status closed_;
  Absence absence_;
  // The latest, and how many there have been.
  absl::Status loss_;
  uint64_t losses_ = 0;
  SpanAllocator arena_;
  // By ticket. It grows with the number of tasks in flight.
  std::vector<Entry> entries_;
  std::vector<uint32_t> free_tickets_;
  uint32_t submitted_ = 0;
  uint32_t completions_read_ = 0;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_TASK_RING_H_
