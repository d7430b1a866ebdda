// Runs calls that may block for long, such as those of a device's runtime.

#ifndef NPULINK_DRIVER_RUNTIME_BLOCKING_POOL_H_
#define NPULINK_DRIVER_RUNTIME_BLOCKING_POOL_H_

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>

#include "driver/runtime/executor.h"
#include "proto/base/mutex.h"

namespace npulink::driver {

// Each owner has up to a few threads at once, so one whose calls hang holds up only itself. Threads
// start when they are needed, and end when they have been idle for a while.
//
// The pool lives in a shared_ptr, which its threads hold. Any thread may call it.
class BlockingPool : public std::enable_shared_from_this<BlockingPool> {
 public:
  static constexpr size_t kThreadsPerOwner = 4;

  void Submit(uint64_t owner, Callback job);
  // Waits for the jobs and the threads. Later jobs run inside Submit.
  void Stop();

 private:
  struct Queue {
    std::deque<Callback> jobs;
    // This many threads serve the queue, or are on their way to.
    size_t threads = 0;
  };

  void Work();

  base::Mutex mutex_;
  std::condition_variable_any has_work_;
  std::condition_variable_any thread_ended_;
  std::map<uint64_t, Queue> queues_ ABSL_GUARDED_BY(mutex_);
  // An owner stands here once for each thread that it waits for.
  std::deque<uint64_t> waiting_ ABSL_GUARDED_BY(mutex_);
  size_t threads_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t busy_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_RUNTIME_BLOCKING_POOL_H_
