// The one thread that sees to a session's tasks while no caller waits for them.

#ifndef NPULINK_CLIENT_CORE_RING_COMPLETION_THREAD_H_
#define NPULINK_CLIENT_CORE_RING_COMPLETION_THREAD_H_

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <thread>
#include <utility>

#include "client/core/ring/timed_task.h"

namespace npulink::internal {

// The thread reads the completions that start callbacks, tells tasks that they are overdue, and
// runs the handlers of operations. The ring's lock guards this, and every method needs it.
class CompletionThread {
 public:
  explicit CompletionThread(TaskRing& ring) : ring_(ring) {}
  // The ring must be closed, and not locked. The handlers that are left run first.
  ~CompletionThread();

  // This comes before any other call. The owner is held while handlers run, since they may drop the
  // last other hold on it.
  void set_owner(std::weak_ptr<void> owner) { owner_ = std::move(owner); }

  // A repeat does nothing.
  absl::Status Start();
  // Holds a running task until Forget, which its end must call.
  void Watch(std::shared_ptr<TimedTask> task);
  void Forget(const TimedTask& task);
  void Cancel(const std::shared_ptr<TimedTask>& task);
  // The handler runs, and is destroyed, without the lock.
  void Post(std::function<void()> handler);

 private:
  void Run();
  void RunHandlers() ABSL_EXCLUSIVE_LOCKS_REQUIRED(ring_);

  TaskRing& ring_;
  std::weak_ptr<void> owner_;
  std::map<std::pair<Deadline, const TimedTask*>, std::shared_ptr<TimedTask>> watched_
      ABSL_GUARDED_BY(ring_);
  std::deque<std::function<void()>> handlers_ ABSL_GUARDED_BY(ring_);
  // The thread sleeps no longer than until this time.
  Deadline wakes_at_ ABSL_GUARDED_BY(ring_);
  bool stopping_ ABSL_GUARDED_BY(ring_) = false;
  std::thread thread_;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_RING_COMPLETION_THREAD_H_
