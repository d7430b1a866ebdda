#include "client/core/ring/completion_thread.h"

#include "proto/base/status_macros.h"

namespace npulink::internal {
namespace {

// This says that a handler on this thread has destroyed the thread's own object.
thread_local bool destroyed_itself = false;

}  // namespace

CompletionThread::~CompletionThread() {
  base::Lock lock(ring_);
  stopping_ = true;
  if (thread_.get_id() == std::this_thread::get_id()) {
    destroyed_itself = true;
    thread_.detach();
    while (!handlers_.empty()) RunHandlers();
  } else if (thread_.joinable()) {
    ring_.shared().notices.Signal();
    lock.unlock();
    thread_.join();
  }
}

absl::Status CompletionThread::Start() {
  if (thread_.joinable()) return absl::OkStatus();
  ASSIGN_OR_RETURN(thread_, base::StartThread("npulink-results", [this] { Run(); }));
  return absl::OkStatus();
}

void CompletionThread::Watch(std::shared_ptr<TimedTask> task) {
  ring_.AssertHeld();
  const std::pair key(task->overdue_at(), task.get());
  watched_.emplace(key, std::move(task));
  if (key.first >= wakes_at_) return;
  wakes_at_ = key.first;
  ring_.shared().notices.Signal();
}

void CompletionThread::Forget(const TimedTask& task) {
  ring_.AssertHeld();
  watched_.erase({task.overdue_at(), &task});
}

void CompletionThread::Cancel(const std::shared_ptr<TimedTask>& task) {
  Forget(*task);
  task->Cancel();
  if (task->running()) Watch(task);
}

void CompletionThread::Post(std::function<void()> handler) {
  ring_.AssertHeld();
  handlers_.push_back(std::move(handler));
  if (std::exchange(wakes_at_, {}) != Deadline()) ring_.shared().notices.Signal();
}

void CompletionThread::RunHandlers() {
  std::deque<std::function<void()>> due = std::exchange(handlers_, {});
  ring_.unlock();
  for (; !due.empty(); due.pop_front()) due.front()();
  ring_.lock();
}

// The analysis cannot follow a lock that is not taken again once its object is gone.
void CompletionThread::Run() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  ipc::WakeUp& notices = ring_.shared().notices;
  while (true) {
    // This is read before the completions are, so that none of them can be missed.
    const uint32_t seen = notices.count.load();
    ring_.lock();
    wakes_at_ = {};
    while (!watched_.empty() && watched_.begin()->first.first <= Clock::now()) {
      std::shared_ptr<TimedTask> late = std::move(watched_.extract(watched_.begin()).mapped());
      late->OnOverdue();
      if (late->running()) Watch(std::move(late));
    }
    if (!handlers_.empty()) {
      std::shared_ptr<void> owner = owner_.lock();
      RunHandlers();
      ring_.unlock();
      owner.reset();
      if (destroyed_itself) return;
      continue;
    }
    const bool stopping = stopping_;
    const Deadline until = wakes_at_ =
        watched_.empty() ? Deadline::max() : watched_.begin()->first.first;
    ring_.unlock();
    if (stopping) return;
    AwaitChange(notices.count, seen, notices.sleepers, until);
  }
}

}  // namespace npulink::internal
