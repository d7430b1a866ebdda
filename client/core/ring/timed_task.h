// A task on no stream, which ends by its deadline whatever the daemon does.

#ifndef NPULINK_CLIENT_CORE_RING_TIMED_TASK_H_
#define NPULINK_CLIENT_CORE_RING_TIMED_TASK_H_

#include <string>

#include "client/core/ring/task_ring.h"
#include "npulink/endpoint.h"

namespace npulink::internal {

// The daemon's answer to a cancel may take this long.
inline constexpr std::chrono::milliseconds kCancelGrace{250};

void SetTarget(ipc::Task& task, const Target& target);

// The operands are borrowed. ipc::TransferOperands says what they are for each kind.
struct TaskSpec {
  ipc::TaskKind kind{};
  uint32_t endpoint = 0;
  Target target;
  Operand first;
  Operand second;
  uint8_t flags = 0;
};

// The daemon ends the task at its deadline. If it does not, the task is cancelled, and then given
// up. Every method needs the ring's lock.
class TimedTask : public TaskOwner {
 public:
  explicit TimedTask(TaskRing& ring) : ring_(ring) {}
  TimedTask(const TimedTask&) = delete;
  TimedTask& operator=(const TimedTask&) = delete;
  virtual ~TimedTask() = default;

  // The call waits for room until `patience`. After a success, the object must live until it ends.
  absl::Status Start(const TaskSpec& spec, Deadline deadline, Deadline patience);
  void Cancel();
  // Someone must call OnOverdue at this time, for as long as the task runs.
  Deadline overdue_at() const { return overdue_at_; }
  void OnOverdue();
  // Moves the deadline, of which the daemon hears by other means.
  void Extend(Deadline deadline) { extended_to_ = deadline; }
  bool running() const { return running_; }

 protected:
  // This is called once, and may destroy the object. `task` is null if the daemon gave no answer.
  virtual void OnEnd(absl::Status result, const ipc::Task* task) = 0;

  TaskRing& ring_;

 private:
  void OnCompletion(const ipc::Task& task, const ipc::Completion& completion,
                    absl::Status result) final;
  void Stop(bool timed_out);
  void Abandon(absl::Status result);

  uint32_t ticket_ = 0;
  bool push_ = false;
  bool running_ = false;
  bool stopping_ = false;
  Deadline overdue_at_;
  Deadline extended_to_;
};

// Runs a task to its end. Only a silent daemon makes this return after the deadline. A call's reply
// goes to `reply`.
absl::Status RunTask(TaskRing& ring, const TaskSpec& spec, Deadline deadline,
                     std::string* reply = nullptr);
// Queues a task whose result does not matter, and never waits.
absl::Status PostTask(TaskRing& ring, const TaskSpec& spec);

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_RING_TIMED_TASK_H_
