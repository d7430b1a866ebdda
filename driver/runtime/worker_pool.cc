#include "driver/runtime/worker_pool.h"

#include <pthread.h>

namespace npulink::driver {

WorkerPool::WorkerPool(int threads, const char* thread_name) {
  for (int i = 0; i < threads; ++i) {
    pthread_setname_np(threads_.emplace_back(&WorkerPool::Work, this).native_handle(), thread_name);
  }
}

void WorkerPool::Submit(uint64_t owner, Callback job) {
  base::Lock lock(mutex_);
  if (stopping_) {
    lock.unlock();
    job();
    return;
  }
  jobs_.Push(owner, std::move(job));
  lock.unlock();
  changed_.notify_one();
}

void WorkerPool::Stop() {
  {
    const base::Lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

void WorkerPool::Work() {
  for (;;) {
    base::Lock lock(mutex_);
    changed_.wait(lock, [this] {
      mutex_.AssertHeld();
      return stopping_ || !jobs_.empty();
    });
    if (jobs_.empty()) return;
    Callback job = jobs_.Pop();
    lock.unlock();
    job();
  }
}

}  // namespace npulink::driver
