// What differs when a test runs over Soft-RoCE, in the guest of tests/guest.

#ifndef NPULINK_TESTS_SUPPORT_GUEST_H_
#define NPULINK_TESTS_SUPPORT_GUEST_H_

#include <chrono>
#include <cstdlib>

namespace npulink::test {

// If so, each Cluster of two nodes is on the guest's two rails, and may not fall back to TCP.
inline bool OverRoce() { return secure_getenv("NPULINK_TEST_ROCE") != nullptr; }

// An upper bound on a call's time, with room for the guest's emulated CPU.
inline std::chrono::milliseconds Stretched(std::chrono::milliseconds bound) {
  return OverRoce() ? 4 * bound : bound;
}

}  // namespace npulink::test

#endif  // NPULINK_TESTS_SUPPORT_GUEST_H_
