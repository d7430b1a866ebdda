#include "tests/sim/timeline.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>

namespace npulink::sim {

bool Timeline::Step(Clock::time_point end) {
  Loop* const next = *std::ranges::min_element(loops_, {}, &Loop::NextDue);
  const Clock::time_point due = next->NextDue();
  now_ = std::max(now_, std::min(due, end));
  if (due > end) return false;
  trace_ = trace_ * 31 + now_.time_since_epoch().count();
  next->RunNext();
  return true;
}

void Timeline::Violate(const std::string& guarantee) const {
  std::cout << "Seed " << seed_ << ", at " << now_.time_since_epoch() / 1us << " us: " << guarantee
            << std::endl;
  std::_Exit(1);
}

void Loop::Post(driver::Callback callback) {
  const Clock::duration lag = time_.OneIn(200) ? time_.UpTo(5ms) : time_.UpTo(20us);
  posted_.emplace_back(Now() + lag, std::move(callback));
}

Loop::TimerKey Loop::AddTimer(Clock::time_point due, driver::Callback callback) {
  return timers_.emplace(TimerKey(due, ++last_id_), std::move(callback)).first->first;
}

Clock::time_point Loop::NextDue() const {
  Clock::time_point due = Clock::time_point::max();
  if (!posted_.empty()) due = posted_.front().first;
  if (!timers_.empty()) due = std::min(due, timers_.begin()->first.first);
  return std::max(due, thaw_);
}

void Loop::RunNext() {
  if (timers_.empty() ||
      (!posted_.empty() && posted_.front().first < timers_.begin()->first.first)) {
    return RunOldestPost();
  }
  timers_.extract(timers_.begin()).mapped()();
}

void Loop::RunOldestPost() {
  driver::Callback callback = std::move(posted_.front().second);
  posted_.pop_front();
  callback();
}

bool Loop::RunPosted() {
  const bool any = !posted_.empty();
  while (!posted_.empty()) RunOldestPost();
  return any;
}

}  // namespace npulink::sim
