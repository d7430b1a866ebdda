// A thread's queue of work and its clock. State machines see only this, so tests can drive them.

#ifndef NPULINK_DRIVER_RUNTIME_EXECUTOR_H_
#define NPULINK_DRIVER_RUNTIME_EXECUTOR_H_

#include <chrono>
#include <cstdint>
#include <utility>

#include "absl/functional/any_invocable.h"

namespace npulink::driver {

using Clock = std::chrono::steady_clock;
using Callback = absl::AnyInvocable<void()>;

class Timer;

class Executor {
 public:
  using TimerKey = std::pair<Clock::time_point, uint64_t>;

  virtual ~Executor() = default;

  // Any thread may call this. The callback runs later, never inside this call.
  virtual void Post(Callback callback) = 0;

  // The rest only from the executor's own thread.
  virtual Clock::time_point Now() const = 0;
  [[nodiscard]] Timer After(Clock::duration delay, Callback callback);

 protected:
  friend class Timer;

  virtual TimerKey AddTimer(Clock::time_point due, Callback callback) = 0;
  virtual void RemoveTimer(TimerKey key) = 0;
};

// Destroying it, on the executor's thread, cancels the callback. The callback itself may do so.
class Timer {
 public:
  Timer() = default;
  Timer(Executor* executor, Executor::TimerKey key) : executor_(executor), key_(std::move(key)) {}
  Timer(Timer&& other) noexcept
      : executor_(std::exchange(other.executor_, nullptr)), key_(std::move(other.key_)) {}
  Timer& operator=(Timer&& other) noexcept {
    std::swap(executor_, other.executor_);
    std::swap(key_, other.key_);
    return *this;
  }
  ~Timer() {
    if (executor_ != nullptr) executor_->RemoveTimer(key_);
  }

 private:
  Executor* executor_ = nullptr;
  Executor::TimerKey key_;
};

inline Timer Executor::After(Clock::duration delay, Callback callback) {
  return {this, AddTimer(Now() + delay, std::move(callback))};
}

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_RUNTIME_EXECUTOR_H_
