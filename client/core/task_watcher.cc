#include "client/core/task_watcher.h"

#include <algorithm>

#include "proto/ipc/status_macros.h"

namespace npulink::internal {
namespace {

// Only the daemon can wake a thread that waits for completions. So one that has gone to sleep
// learns of an earlier deadline this late.
constexpr std::chrono::milliseconds kLongestWatch{50};
constexpr std::chrono::milliseconds kFollowingPatience{100};
// A claim's part takes up to three tickets, of which only the first asks for this.
constexpr uint32_t kTicketsKeptFromHandOvers = ipc::kTickets / 2;

// Whether this thread, a watcher's own, has destroyed it.
thread_local bool watcher_destroyed = false;

}  // namespace

TaskWatcher::~TaskWatcher() {
  Lock lock = ring_.Acquire();
  closing_ = true;
  has_work_.notify_one();
  if (thread_.get_id() == std::this_thread::get_id()) {
    watcher_destroyed = true;
    thread_.detach();
    while (!due_.empty()) RunSteps(lock);
  } else if (thread_.joinable()) {
    lock.unlock();
    thread_.join();
  }
}

absl::StatusOr<uint64_t> TaskWatcher::Start(const Transfer& transfer, Deadline deadline,
                                            Entry entry, Step step) {
  ipc::Task task = transfer.ToTask();
  Deadline patience = deadline;
  if (entry == Entry::kLasting) patience = Clock::now();
  if (entry == Entry::kFollowing) patience = Clock::now() + kFollowingPatience;

  Lock lock = ring_.Acquire();
  RETURN_IF_ERROR(ring_.closed());
  if (!thread_.joinable()) {
    ASSIGN_OR_RETURN(thread_, StartThread("npulink-watcher", [this] { Run(); }));
  }
  RETURN_IF_ERROR(ring_.Prepare(lock, task, &transfer.source, &transfer.destination, patience,
                                [entry](uint32_t free_tickets, uint32_t /*words*/) {
                                  return entry != Entry::kLasting ||
                                         free_tickets > kTicketsKeptFromHandOvers;
                                }));
  // Preparing may have dropped the lock.
  RETURN_IF_ERROR(ring_.closed());
  task.timeout_ms = static_cast<uint32_t>(TimeLeft(deadline).count());
  const uint64_t id = ++newest_task_;
  running_[id] = {task.ticket, std::move(step)};
  LookAt(id, deadline + kVerdictGrace);
  ring_.OnEnd(task.ticket,
              [this, id](absl::StatusOr<std::string> result) { Conclude(id, std::move(result)); });
  has_work_.notify_one();
  ring_.Send(lock, task);
  return id;
}

void TaskWatcher::Cancel(uint64_t task) {
  Lock lock = ring_.Acquire();
  const auto found = running_.find(task);
  if (found != running_.end() && !found->second.stopping) Stop(lock, task, /*cancelled=*/true);
}

bool TaskWatcher::InStep() {
  const Lock lock = ring_.Acquire();
  return thread_.get_id() == std::this_thread::get_id();
}

void TaskWatcher::LookAt(uint64_t task, Deadline when) {
  looks_.erase({std::exchange(running_.at(task).next_look, when), task});
  looks_.emplace(when, task);
}

void TaskWatcher::Stop(Lock& lock, uint64_t task, bool cancelled) {
  Running& running = running_.at(task);
  running.stopping = true;
  LookAt(task, Clock::now() + ring_.CancelGraceOf(running.ticket));
  if (ring_.Withdraw(running.ticket)) {
    running.withdrawn = cancelled ? absl::CancelledError("its owner cancelled it") : NeverStarted();
    return;
  }
  ring_.Send(lock, {.kind = ipc::TaskKind::kCancel,
                    .detail = static_cast<uint16_t>(cancelled),
                    .ticket = running.ticket});
  lock.lock();
}

void TaskWatcher::Conclude(uint64_t task, absl::StatusOr<std::string> result) {
  auto entry = running_.extract(task);
  Running& ended = entry.mapped();
  looks_.erase({ended.next_look, task});
  if (!ended.withdrawn.ok()) result = ended.withdrawn;
  due_.emplace_back(std::move(ended.step), std::move(result));
}

void TaskWatcher::RunSteps(Lock& lock) {
  auto steps = std::exchange(due_, {});
  lock.unlock();
  for (; !steps.empty(); steps.pop_front()) steps.front().first(std::move(steps.front().second));
  lock.lock();
}

void TaskWatcher::Run() {
  Lock lock = ring_.Acquire();
  while (!closing_ || !due_.empty()) {
    if (!due_.empty()) {
      std::shared_ptr<void> owner = owner_.lock();
      RunSteps(lock);
      lock.unlock();
      owner.reset();
      if (watcher_destroyed) return;
      lock.lock();
    } else if (running_.empty()) {
      has_work_.wait(lock);
      continue;
    }
    const Deadline soon = Clock::now() + kLongestWatch;
    ring_.Await(lock, looks_.empty() ? soon : std::min(soon, looks_.begin()->first),
                [this] { return !due_.empty() || running_.empty(); });
    while (!looks_.empty() && looks_.begin()->first <= Clock::now()) {
      // A result that came while this thread was held up still counts.
      const uint64_t task = looks_.begin()->second;
      if (ring_.Await(lock, Clock::now(), [&] { return !running_.contains(task); })) continue;
      const Running& late = running_.at(task);
      if (!late.stopping) {
        Stop(lock, task, /*cancelled=*/false);
      } else if (late.withdrawn.ok()) {
        Conclude(task, ring_.MarkUnfenced(late.ticket));
      } else {
        ring_.Orphan(late.ticket);
        Conclude(task, late.withdrawn);
      }
    }
  }
}

}  // namespace npulink::internal
