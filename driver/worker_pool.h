// The fixed set of threads that run copies.

#ifndef NPULINK_DRIVER_WORKER_POOL_H_
#define NPULINK_DRIVER_WORKER_POOL_H_

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "driver/executor.h"
#include "driver/fair_queue.h"

namespace npulink::driver {

class WorkerPool {
 public:
  explicit WorkerPool(int threads, const char* thread_name = "copy");
  ~WorkerPool() { Stop(); }

  // From any thread. Owners take turns job by job, so a job should take well under a millisecond.
  void Submit(uint64_t owner, Callback job);

  // Runs what is queued and joins the threads. Later jobs run inside Submit.
  void Stop();

 private:
  void Work();

  std::mutex mutex_;
  std::condition_variable changed_;
  FairQueue<Callback> jobs_;  // Guarded by mutex_.
  bool stopping_ = false;     // Guarded by mutex_.
  std::vector<std::thread> threads_;
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_WORKER_POOL_H_
