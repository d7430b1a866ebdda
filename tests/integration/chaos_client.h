#ifndef NPULINK_TESTS_INTEGRATION_CHAOS_CLIENT_H_
#define NPULINK_TESTS_INTEGRATION_CHAOS_CLIENT_H_

// A client of the chaos run. It pulls, pushes and claims from the others at random, and checks
// every byte and every fence. Some clients share their cluster ids. It prints a line every few
// calls, and ends with 1 at a violation.
//
// On the line "settle" it must reach every other client, and then prints "settled" and its count of
// checked bytes.

#include <string>

#include "absl/strings/str_cat.h"
#include "tests/support/child.h"

namespace npulink::test {

inline constexpr int kChaosNodes = 4;
inline constexpr int kChaosClients = 16;

inline std::string ChaosIp(int node) { return absl::StrCat("192.0.2.", node + 1); }

// Arguments: its number, a number that no earlier client had, and the socket of the next node.
extern const ChildProgram kChaosClient;

}  // namespace npulink::test

#endif  // NPULINK_TESTS_INTEGRATION_CHAOS_CLIENT_H_
