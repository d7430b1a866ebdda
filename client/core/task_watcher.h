// Sees to the tasks that no caller waits for: a thread that reads their results, gives them up if
// the daemon stays silent, and runs what follows them. Thread-safe.

#ifndef NPULINK_CLIENT_CORE_TASK_WATCHER_H_
#define NPULINK_CLIENT_CORE_TASK_WATCHER_H_

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <thread>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "client/core/task_ring.h"

namespace npulink::internal {

// What operations need of it, so that they can be driven without a daemon.
class Tasks {
 public:
  // Gets the task's result and, of a call, its reply. It runs once, and never inside a call here.
  using Step = absl::AnyInvocable<void(absl::StatusOr<std::string>)>;

  enum class Entry {
    // Waits, up to the deadline, while the ring is full or the memory unfenced.
    kPatient,
    // For the first task of a hand-over, which may last long. It is refused at once unless it
    // leaves
    // room for other work.
    kLasting,
    // From a step, which holds up all others. It waits only briefly.
    kFollowing,
  };

  virtual ~Tasks() = default;

  // Gives an id that is never 0, and never used again. After an error the step does not run.
  virtual absl::StatusOr<uint64_t> Start(const Transfer& transfer, Deadline deadline, Entry entry,
                                         Step step) = 0;
  // Does not wait. A task that has ended is fine.
  virtual void Cancel(uint64_t task) = 0;
};

class TaskWatcher final : public Tasks {
 public:
  explicit TaskWatcher(TaskRing& ring) : ring_(ring) {}
  // The ring must be closed. Runs the steps that are left.
  ~TaskWatcher() override;

  // Before any other call. It is held while steps run, since they may drop the last other hold.
  void set_owner(std::weak_ptr<void> owner) { owner_ = std::move(owner); }

  absl::StatusOr<uint64_t> Start(const Transfer& transfer, Deadline deadline, Entry entry,
                                 Step step) override;
  void Cancel(uint64_t task) override;
  // Whether the caller is in a step, and so must not wait for another.
  bool InStep();

 private:
  using Lock = TaskRing::Lock;

  struct Running {
    uint32_t ticket = 0;
    Step step;
    Deadline next_look;
    bool stopping = false;
    // Its result, if it was withdrawn.
    absl::Status withdrawn;
  };

  void Run();
  void RunSteps(Lock& lock);
  // These need the lock. Stop drops it for a while.
  void LookAt(uint64_t task, Deadline when);
  void Stop(Lock& lock, uint64_t task, bool cancelled);
  void Conclude(uint64_t task, absl::StatusOr<std::string> result);

  TaskRing& ring_;
  std::weak_ptr<void> owner_;

  // The ring's lock guards the rest.
  uint64_t newest_task_ = 0;
  std::map<uint64_t, Running> running_;
  std::set<std::pair<Deadline, uint64_t>> looks_;
  std::deque<std::pair<Step, absl::StatusOr<std::string>>> due_;
  std::condition_variable has_work_;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_TASK_WATCHER_H_
