#ifndef NPULINK_PROTO_BASE_YIELDER_H_
#define NPULINK_PROTO_BASE_YIELDER_H_

// How a thread that spins or copies shares its core.
//
// The kernel lets a busy thread keep its core for milliseconds, so npulink's threads yield to each
// other and to the application. But a thread that yields to one that never does loses those
// milliseconds itself. After that it does not yield for a while: it works on, or sleeps.

#include <sched.h>

#include <algorithm>
#include <chrono>

namespace npulink::base {

// A few times the cost of going to sleep and being woken.
inline constexpr std::chrono::microseconds kSpinTime{50};

// Only one thread may use the object.
class Yielder {
 public:
  using Clock = std::chrono::steady_clock;

  // The result is false if it has not.
  bool Yield(Clock::time_point now = Clock::now()) {
    if (now < barred_until_) return false;
    sched_yield();
    const Clock::time_point back = Clock::now();
    if (back - now > kLostCore) {
      bar_ = now - barred_until_ < bar_ ? std::min(4 * bar_, kLongestBar) : kShortestBar;
      barred_until_ = back + bar_;
    }
    return true;
  }

  // The result is false if it is time to sleep.
  bool SpinUntil(Clock::time_point end) {
    const Clock::time_point now = Clock::now();
    return now < end && Yield(now);
  }

 private:
  static constexpr Clock::duration kLostCore = std::chrono::milliseconds(1);
  static constexpr Clock::duration kShortestBar = std::chrono::milliseconds(4);
  static constexpr Clock::duration kLongestBar = std::chrono::seconds(1);

  Clock::duration bar_{};
  Clock::time_point barred_until_;
};

}  // namespace npulink::base

#endif  // NPULINK_PROTO_BASE_YIELDER_H_
