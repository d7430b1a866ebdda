// What the cases of recovery_test share.

#ifndef NPULINK_TESTS_INTEGRATION_RECOVERY_RIG_H_
#define NPULINK_TESTS_INTEGRATION_RECOVERY_RIG_H_

#include <algorithm>

#include "tests/integration/hand_over_rig.h"
#include "tests/support/eventually.h"

namespace npulink::test {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// On top of a promised time, for a noisy machine.
inline constexpr std::chrono::seconds kNoise{3};

// `tests/run --full` takes the second.
template <typename Count>
Count Scaled(Count usual, Count full) {
  return secure_getenv("NPULINK_TEST_FULL") != nullptr ? full : usual;
}

inline int LinksIn(const Daemon& daemon, v1::ChannelState state) {
  const v1::ListLinksResponse list = daemon.Links();
  return static_cast<int>(std::ranges::count(list.links(), state, &v1::LinkInfo::state));
}

// With the bytes checked.
inline bool Pulls(Party& party, uint64_t cluster, const Buffer& from, const Buffer& to) {
  to.Fill(kCanary);
  if (!party.endpoint->Pull(cluster, Only(from.All()), Only(to.All()), kPatience).ok())
    return false;
  REQUIRE(to.Holds(from.Contents()));
  return true;
}

}  // namespace npulink::test

#endif  // NPULINK_TESTS_INTEGRATION_RECOVERY_RIG_H_
