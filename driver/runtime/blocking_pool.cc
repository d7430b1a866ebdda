#include "driver/runtime/blocking_pool.h"

#include <utility>

#include "proto/base/threads.h"

namespace npulink::driver {

void BlockingPool::Submit(uint64_t owner, Callback job) {
  base::Lock lock(mutex_);
  if (!stopping_ && threads_ <= busy_ + waiting_.size() &&
      (!queues_.contains(owner) || queues_.at(owner).threads < kThreadsPerOwner)) {
    // If the system refuses a thread, the job waits for a busy one.
    auto thread = base::StartThread("blocking", [self = shared_from_this()] { self->Work(); });
    if (thread.ok()) {
      thread->detach();
      ++threads_;
    }
  }
  if (stopping_ || threads_ == 0) {
    lock.unlock();
    return job();
  }
  Queue& queue = queues_[owner];
  queue.jobs.push_back(std::move(job));
  if (queue.threads == kThreadsPerOwner) return;
  ++queue.threads;
  waiting_.push_back(owner);
  has_work_.notify_one();
}

void BlockingPool::Stop() {
  base::Lock lock(mutex_);
  stopping_ = true;
  has_work_.notify_all();
  while (threads_ != 0) thread_ended_.wait(lock);
}

void BlockingPool::Work() {
  constexpr std::chrono::seconds kLongestIdle{2};
  base::Lock lock(mutex_);
  while (true) {
    const Clock::time_point patience = Clock::now() + kLongestIdle;
    while (waiting_.empty() && !stopping_ && Clock::now() < patience) {
      has_work_.wait_until(lock, patience);
    }
    if (waiting_.empty()) break;
    const auto queue = queues_.find(waiting_.front());
    waiting_.pop_front();
    ++busy_;
    for (std::deque<Callback>& jobs = queue->second.jobs; !jobs.empty();) {
      Callback job = std::move(jobs.front());
      jobs.pop_front();
      lock.unlock();
      std::exchange(job, nullptr)();
      lock.lock();
    }
    --busy_;
    if (--queue->second.threads == 0) queues_.erase(queue);
  }
  --threads_;
  thread_ended_.notify_all();
}

}  // namespace npulink::driver
