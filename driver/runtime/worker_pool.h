// The fixed set of threads that run copies.

#ifndef NPULINK_DRIVER_RUNTIME_WORKER_POOL_H_
#define NPULINK_DRIVER_RUNTIME_WORKER_POOL_H_

#include <condition_variable>
#include <cstdint>
#include <thread>
#include <vector>

#include "driver/runtime/executor.h"
#include "driver/runtime/fair_queue.h"
#include "proto/base/mutex.h"

namespace npulink::driver {

class WorkerPool {
 public:
  explicit WorkerPool(int threads, const char* thread_name = "copy");
  ~WorkerPool() { Stop(); }

  // Any thread may call this. Owners take turns job by job, so a job should take well under a
  // millisecond.
  void Submit(uint64_t owner, Callback job);

  // Runs what is queued and joins the threads. Later jobs run inside Submit.
  void Stop();

 private:
  void Work();

  base::Mutex mutex_;
  std::condition_variable_any changed_;
  FairQueue<Callback> jobs_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> threads_;
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_RUNTIME_WORKER_POOL_H_
