#include "client/core/base/callback_pool.h"

#include <condition_variable>
#include <deque>
#include <utility>

#include "client/core/base/waiting.h"
#include "proto/base/mutex.h"
#include "proto/base/status_macros.h"

namespace npulink::internal {

class CallbackPool::State : public std::enable_shared_from_this<State> {
 public:
  absl::Status Start() {
    const base::Lock lock(mutex_);
    return threads_ == 0 ? AddThread() : absl::OkStatus();
  }

  void Stop() {
    const base::Lock lock(mutex_);
    stopping_ = true;
    changed_.notify_all();
  }

  void Post(std::function<void()> job) {
    const base::Lock lock(mutex_);
    jobs_.push_back(std::move(job));
    FindTaker();
  }

 private:
  static constexpr std::chrono::seconds kLongestIdle{2};

  absl::Status AddThread() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    ASSIGN_OR_RETURN(
        std::thread thread,
        base::StartThread("npulink-call", [self = shared_from_this()] { self->Work(); }));
    thread.detach();
    ++threads_;
    return absl::OkStatus();
  }

  // It starts one thread at a time, so that a burst of short jobs is over before it has started
  // many.
  void FindTaker() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (jobs_.empty()) return;
    // If the system refuses, the job waits for a busy thread.
    if (busy_ == threads_) return AddThread().IgnoreError();
    changed_.notify_one();
  }

  void Work() {
    base::Lock lock(mutex_);
    const auto has_news = [this] {
      mutex_.AssertHeld();
      return stopping_ || !jobs_.empty();
    };
    while (true) {
      if (!changed_.wait_for(lock, kLongestIdle, has_news) && threads_ == 1) {
        changed_.wait(lock, has_news);
      }
      if (jobs_.empty()) break;
      std::function<void()> job = std::move(jobs_.front());
      jobs_.pop_front();
      ++busy_;
      FindTaker();
      lock.unlock();
      std::exchange(job, nullptr)();
      lock.lock();
      --busy_;
    }
    --threads_;
  }

  base::Mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::function<void()>> jobs_ ABSL_GUARDED_BY(mutex_);
  size_t threads_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t busy_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
};

CallbackPool::CallbackPool() : state_(std::make_shared<State>()) {}
CallbackPool::~CallbackPool() { state_->Stop(); }

absl::Status CallbackPool::Start() { return state_->Start(); }
void CallbackPool::Post(std::function<void()> job) { state_->Post(std::move(job)); }

}  // namespace npulink::internal
