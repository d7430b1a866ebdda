// The client's end of the task ring (proto/ipc/ring.h).

#ifndef NPULINK_CLIENT_CORE_RING_TASK_RING_H_
#define NPULINK_CLIENT_CORE_RING_TASK_RING_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/core/base/waiting.h"
#include "client/core/memory/region_table.h"
#include "client/core/memory/span_allocator.h"
#include "client/core/ring/operand.h"
#include "client/core/ring/shared_ring.h"
#include "proto/base/mutex.h"
#include "proto/ipc/ring.h"

namespace npulink::internal {

// The protocol carries time-outs of 1 ms to 49 days.
absl::StatusOr<std::chrono::milliseconds> CheckTimeout(std::chrono::milliseconds timeout);

// Every task's completion goes to its owner, under the ring's lock.
class TaskOwner {
 public:
  virtual void OnCompletion(const ipc::Task& task, const ipc::Completion& completion,
                            absl::Status result) = 0;

 protected:
  ~TaskOwner() = default;
};

// The ring is also the lock that guards it and the owners of its tasks. It has no thread: whoever
// takes the lock reads the completions for all. A task that succeeds allocates nothing here.
class ABSL_LOCKABLE TaskRing {
 public:
  // This says whether a task may take one of so many free tickets.
  using Admission = absl::FunctionRef<bool(uint32_t free_tickets)>;

  // These are called under the lock, before the ring ends the tasks that are left.
  class Listener {
   public:
    virtual void OnDaemonLost(const absl::Status& reason) = 0;
    virtual void OnClosed() = 0;

   protected:
    ~Listener() = default;
  };

  TaskRing(const SharedRing& ring, RegionTable& regions);
  void set_listener(Listener* listener) { listener_ = listener; }
  ipc::SessionRing& shared() const { return *ring_; }

  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION();
  // The daemon is woken here for what was sent, so that no system call is made under the lock.
  void unlock() ABSL_UNLOCK_FUNCTION();
  void AssertHeld() const ABSL_ASSERT_EXCLUSIVE_LOCK() {}

  // The daemon has gone, and nothing touches the memory or the ring any more. Every unfinished task
  // fails, and later ones wait for Reopen. A repeat only changes what they are told.
  void Suspend(Absence absence);
  void Reopen();
  // Gives every unfinished and later task this result. Nothing may touch their memory any more.
  void Close(absl::Status reason);
  void AwaitPushes(Deadline deadline);

  const absl::Status& closed() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(this) { return closed_; }
  // The first counts how often the daemon has gone. The second says why, if it has gone again
  // since.
  uint64_t losses() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(this) { return losses_; }
  absl::Status LossSince(uint64_t losses) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(this) {
    return losses == losses_ ? absl::OkStatus() : loss_;
  }

  // Gives the task its ticket and, unless they are null, its two operands. Send must follow a
  // success. While the daemon is away, the task has no room or its memory is unfenced, this lets go
  // of the lock and waits: until the deadline, or else for as long as a control call would.
  absl::Status Prepare(
      ipc::Task& task, const Operand* first, const Operand* second,
      std::optional<Deadline> deadline, Admission admits = [](uint32_t /*free_tickets*/) {
        return true;
      }) ABSL_EXCLUSIVE_LOCKS_REQUIRED(this);
  // The owner, which may be null, must live until the task has ended or been disowned.
  void Send(const ipc::Task& task, TaskOwner* owner) ABSL_EXCLUSIVE_LOCKS_REQUIRED(this);
  void Resume(uint32_t ticket, const absl::Status& result) ABSL_EXCLUSIVE_LOCKS_REQUIRED(this);
  // This is for a call whose completion its owner is being told of.
  std::string ReplyTo(const ipc::Task& task) const;

  // Waits without the lock. The result is false if the deadline comes, or the ring is closed,
  // before `done` is true. Whatever makes it true but a completion must signal
  // `shared().completed`.
  bool Await(Deadline deadline, absl::FunctionRef<bool()> done) ABSL_EXCLUSIVE_LOCKS_REQUIRED(this);

  // Asks the daemon to end a task, at most once. The result is false if the daemon had not begun
  // it, and now never will.
  bool Cancel(uint32_t ticket, bool timed_out) ABSL_EXCLUSIVE_LOCKS_REQUIRED(this);
  // This is for a task of which the daemon says nothing in time. If the daemon has begun it, its
  // memory is unfenced until its completion comes, and the result is the error for its caller.
  absl::Status GiveUp(uint32_t ticket) ABSL_EXCLUSIVE_LOCKS_REQUIRED(this);
  // Nobody hears of the task's completion then.
  void Disown(uint32_t ticket) ABSL_EXCLUSIVE_LOCKS_REQUIRED(this) {
    entries_[ticket].owner = nullptr;
  }
  // Acts as if the daemon had posted this completion.
  void EndLocally(uint32_t ticket, ipc::Verdict verdict, const absl::Status& reason)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(this);

 private:
  enum class Phase : uint8_t { kFree, kPreparing, kPending };

  struct Entry {
    Phase phase = Phase::kFree;
    bool unfenced = false;
    TaskOwner* owner = nullptr;
    ipc::Task task;
  };

  // The tasks of a party stall together: those of a stream, those for one peer, or the offers.
  using Party = std::tuple<uint8_t, uint32_t, uint64_t>;
  struct Share {
    uint32_t tickets = 0;
    uint32_t words = 0;
  };
  static Party PartyOf(const ipc::Task& task);

  bool TryReserve(ipc::Task& task, Admission admits) ABSL_EXCLUSIVE_LOCKS_REQUIRED(this);
  absl::Status AwaitFenced(uint32_t ticket, Deadline deadline) ABSL_EXCLUSIVE_LOCKS_REQUIRED(this);
  void Post(const ipc::Task& task) ABSL_EXCLUSIVE_LOCKS_REQUIRED(this);
  bool Withdraw(uint32_t ticket) const;
  // Waits without the lock for news of any kind.
  void Pause(Deadline until) ABSL_EXCLUSIVE_LOCKS_REQUIRED(this);
  void ReadCompletions() ABSL_EXCLUSIVE_LOCKS_REQUIRED(this);
  void Complete(const ipc::Completion& completion) ABSL_EXCLUSIVE_LOCKS_REQUIRED(this);
  void Recycle(uint32_t ticket) ABSL_EXCLUSIVE_LOCKS_REQUIRED(this);
  std::vector<Range> LocalMemory(const ipc::Task& task) const;

  const SharedRing& ring_;
  RegionTable& regions_;
  Listener* listener_ = nullptr;

  // This is taken before the region table's lock.
  std::mutex mutex_;
  absl::Status closed_ ABSL_GUARDED_BY(this);
  Absence absence_ ABSL_GUARDED_BY(this);
  absl::Status loss_ ABSL_GUARDED_BY(this);
  uint64_t losses_ ABSL_GUARDED_BY(this) = 0;
  SpanAllocator arena_ ABSL_GUARDED_BY(this);
  uint32_t free_words_ ABSL_GUARDED_BY(this) = ipc::kArenaWords;
  // The entries go by ticket, and grow with the number of tasks in flight.
  std::vector<Entry> entries_ ABSL_GUARDED_BY(this);
  std::vector<uint32_t> free_tickets_ ABSL_GUARDED_BY(this);
  absl::flat_hash_map<Party, Share> shares_ ABSL_GUARDED_BY(this);
  uint32_t submitted_ ABSL_GUARDED_BY(this) = 0;
  bool must_wake_ ABSL_GUARDED_BY(this) = false;
  uint32_t completions_read_ ABSL_GUARDED_BY(this) = 0;
  // This was the count of `shared().completed` before the completions were last read.
  uint32_t signals_seen_ ABSL_GUARDED_BY(this) = 0;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_RING_TASK_RING_H_
