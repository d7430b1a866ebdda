// An executor whose clock moves only when the test says so.

#ifndef NPULINK_TESTS_UNIT_FAKE_EXECUTOR_H_
#define NPULINK_TESTS_UNIT_FAKE_EXECUTOR_H_

#include <map>
#include <utility>

#include "driver/runtime/executor.h"

namespace npulink::test {

class FakeExecutor final : public driver::Executor {
 public:
  // Runs all that falls due, in order.
  void Advance(driver::Clock::duration time = {}) {
    const driver::Clock::time_point end = now_ + time;
    while (!due_.empty() && due_.begin()->first.first <= end) {
      const auto next = due_.extract(due_.begin());
      now_ = next.key().first;
      next.mapped()();
    }
    now_ = end;
  }

  void Post(driver::Callback callback) override { AddTimer(now_, std::move(callback)); }
  driver::Clock::time_point Now() const override { return now_; }

 private:
  TimerKey AddTimer(driver::Clock::time_point due, driver::Callback callback) override {
    return due_.emplace(TimerKey(due, ++last_id_), std::move(callback)).first->first;
  }
  void RemoveTimer(TimerKey key) override { const auto removed = due_.extract(key); }

  driver::Clock::time_point now_;
  uint64_t last_id_ = 0;
  std::map<TimerKey, driver::Callback> due_;
};

}  // namespace npulink::test

#endif  // NPULINK_TESTS_UNIT_FAKE_EXECUTOR_H_
