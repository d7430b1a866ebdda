#ifndef NPULINK_TESTS_SUPPORT_EVENTUALLY_H_
#define NPULINK_TESTS_SUPPORT_EVENTUALLY_H_

#include <algorithm>
#include <chrono>
#include <thread>

namespace npulink::test {

// How long to wait for what should happen at once. Only a failing test waits it out, so it leaves
// room for a loaded machine.
inline constexpr std::chrono::milliseconds kPatience{15'000};

// Polls until the condition holds or the time is up: REQUIRE(Eventually([&] { return ...; })).
template <typename Condition>
[[nodiscard]] bool Eventually(Condition condition, std::chrono::milliseconds timeout = kPatience) {
  constexpr std::chrono::milliseconds kLongestPause{20};
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  for (std::chrono::milliseconds pause{1};; pause = std::min(pause * 2, kLongestPause)) {
    const bool last_try = std::chrono::steady_clock::now() >= deadline;
    if (condition()) return true;
    if (last_try) return false;
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace npulink::test

#endif  // NPULINK_TESTS_SUPPORT_EVENTUALLY_H_
