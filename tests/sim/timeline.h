#ifndef NPULINK_TESTS_SIM_TIMELINE_H_
#define NPULINK_TESTS_SIM_TIMELINE_H_

// One seed's clock and chance, and the threads that live by them.

#include <deque>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "driver/runtime/executor.h"

namespace npulink::sim {

using driver::Clock;
using std::chrono_literals::operator""us;
using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;

class Loop;

class Timeline {
 public:
  explicit Timeline(uint64_t seed) : seed_(seed), random_(seed) {}

  Clock::time_point now() const { return now_; }
  uint64_t Below(uint64_t bound) { return random_() % bound; }
  bool OneIn(uint64_t cases) { return Below(cases) == 0; }
  Clock::duration UpTo(Clock::duration most) { return Clock::duration(Below(most.count())); }
  // Mostly microseconds, and now and then long enough for anything to overtake.
  Clock::duration Delay() { return OneIn(40) ? UpTo(30ms) : UpTo(200us); }

  // Runs the next callback of any loop. False if none is due by `end`, which it then is.
  bool Step(Clock::time_point end);
  // Equal for two runs only if their steps came at the same times.
  uint64_t trace() const { return trace_; }

  // Ends the program, and names the seed.
  [[noreturn]] void Violate(const std::string& guarantee) const;
  // The same for one that rests on what peers say.
  void ViolateIfHonest(const std::string& guarantee) const {
    if (honest) Violate(guarantee);
  }

  bool honest = true;

 private:
  friend class Loop;

  const uint64_t seed_;
  std::mt19937_64 random_;
  Clock::time_point now_;
  uint64_t trace_ = 0;
  std::vector<Loop*> loops_;
};

// A thread. What is posted runs in order, but at its own pace against other loops.
class Loop final : public driver::Executor {
 public:
  explicit Loop(Timeline& time) : time_(time) { time.loops_.push_back(this); }

  void Post(driver::Callback callback) override;
  Clock::time_point Now() const override { return time_.now(); }
  void At(Clock::time_point due, driver::Callback callback) { AddTimer(due, std::move(callback)); }

  void FreezeUntil(Clock::time_point thaw) { thaw_ = std::max(thaw_, thaw); }
  Clock::time_point thaw() const { return thaw_; }
  // At once, as a daemon does that stops. Says whether there was any.
  bool RunPosted();

 private:
  friend class Timeline;

  TimerKey AddTimer(Clock::time_point due, driver::Callback callback) override;
  void RemoveTimer(TimerKey key) override { const auto removed = timers_.extract(key); }
  Clock::time_point NextDue() const;
  void RunNext();
  void RunOldestPost();

  Timeline& time_;
  Clock::time_point thaw_;
  uint64_t last_id_ = 0;
  std::deque<std::pair<Clock::time_point, driver::Callback>> posted_;
  std::map<TimerKey, driver::Callback> timers_;
};

}  // namespace npulink::sim

#endif  // NPULINK_TESTS_SIM_TIMELINE_H_
