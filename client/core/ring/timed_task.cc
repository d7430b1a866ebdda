#include "client/core/ring/timed_task.h"

#include <utility>

#include "proto/base/status_macros.h"
#include "proto/ipc/push_fence.h"

namespace npulink::internal {
namespace {

// The daemon's own verdict, which names the cause, may come this long after a deadline.
constexpr std::chrono::milliseconds kVerdictGrace{50};

constexpr std::chrono::seconds kHeldCheckPeriod{1};

ipc::Task TaskOf(const TaskSpec& spec) {
  ipc::Task task{.kind = spec.kind, .flags = spec.flags, .transfer = {.endpoint = spec.endpoint}};
  SetTarget(task, spec.target);
  return task;
}

class BlockingTask final : public TimedTask {
 public:
  BlockingTask(TaskRing& ring, std::string* reply) : TimedTask(ring), reply_(reply) {}

  absl::Status result;

 private:
  void OnEnd(absl::Status outcome, const ipc::Task* task) override {
    if (reply_ != nullptr && outcome.ok()) *reply_ = ring_.ReplyTo(*task);
    result = std::move(outcome);
  }

  std::string* const reply_;
};

}  // namespace

void SetTarget(ipc::Task& task, const Target& target) {
  if (std::holds_alternative<ChannelId>(target)) task.flags |= ipc::Task::kByHandle;
  task.transfer.target = std::visit([](auto id) { return static_cast<uint64_t>(id); }, target);
}

absl::Status TimedTask::Start(const TaskSpec& spec, Deadline deadline, Deadline patience) {
  ring_.AssertHeld();
  ipc::Task task = TaskOf(spec);
  RETURN_IF_ERROR(ring_.Prepare(task, &spec.first, &spec.second, patience));
  task.timeout_ms = static_cast<uint32_t>(TimeLeft(deadline).count());
  ticket_ = task.ticket;
  push_ = task.kind == ipc::TaskKind::kPush;
  running_ = true;
  overdue_at_ = deadline + kVerdictGrace;
  ring_.Send(task, this);
  return absl::OkStatus();
}

void TimedTask::Cancel() {
  if (running_ && !stopping_) Stop(/*timed_out=*/false);
}

void TimedTask::OnOverdue() {
  ring_.AssertHeld();
  if (!stopping_) {
    overdue_at_ = extended_to_ + kVerdictGrace;
    // The daemon says how long a reservation holds an offer, so this only looks again now and then.
    if (ring_.shared().tickets[ticket_].load() == ipc::TicketState::kHeld) {
      overdue_at_ = std::max(overdue_at_, Clock::now() + kHeldCheckPeriod);
    }
    if (overdue_at_ <= Clock::now()) Stop(/*timed_out=*/true);
    return;
  }
  const absl::Status unanswered = ring_.GiveUp(ticket_);
  Abandon(unanswered.ok() ? absl::CancelledError("its owner cancelled it") : unanswered);
}

void TimedTask::Stop(bool timed_out) {
  ring_.AssertHeld();
  if (ring_.Cancel(ticket_, timed_out)) {
    stopping_ = true;
    overdue_at_ = Clock::now() + (push_ ? kCancelGrace + ipc::kPushFenceTime : kCancelGrace);
    return;
  }
  Abandon(timed_out ? absl::DeadlineExceededError(
                          "npulinkd did not start the transfer within its time-out, and no byte "
                          "has moved; see whether the daemon is stopped or overloaded")
                    : absl::CancelledError("its owner cancelled it"));
}

void TimedTask::Abandon(absl::Status result) {
  ring_.AssertHeld();
  ring_.Disown(ticket_);
  ring_.shared().completed.Signal();
  running_ = false;
  OnEnd(std::move(result), nullptr);
}

void TimedTask::OnCompletion(const ipc::Task& task, const ipc::Completion& /*completion*/,
                             absl::Status result) {
  running_ = false;
  OnEnd(std::move(result), &task);
}

absl::Status RunTask(TaskRing& ring, const TaskSpec& spec, Deadline deadline, std::string* reply) {
  BlockingTask task(ring, reply);
  const base::Lock lock(ring);
  RETURN_IF_ERROR(task.Start(spec, deadline, deadline));
  while (!ring.Await(task.overdue_at(), [&task] { return !task.running(); })) task.OnOverdue();
  return std::move(task.result);
}

absl::Status PostTask(TaskRing& ring, const TaskSpec& spec) {
  ipc::Task task = TaskOf(spec);
  const base::Lock lock(ring);
  RETURN_IF_ERROR(ring.Prepare(task, &spec.first, &spec.second, Deadline()));
  ring.Send(task, nullptr);
  return absl::OkStatus();
}

}  // namespace npulink::internal
