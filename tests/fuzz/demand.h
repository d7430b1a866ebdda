// How a fuzzer reports.

#ifndef NPULINK_TESTS_FUZZ_DEMAND_H_
#define NPULINK_TESTS_FUZZ_DEMAND_H_

#include <cstdio>
#include <cstdlib>

namespace npulink::fuzz {

inline void Demand(bool condition, const char* claim) {
  if (condition) return;
  std::printf("It is not so that %s\n", claim);
  std::fflush(stdout);
  std::abort();
}

// Sanitizers and libFuzzer still reach descriptor 2.
inline void MuteLog() {
  static std::FILE* const nowhere = std::fopen("/dev/null", "we");
  stderr = nowhere;
}

}  // namespace npulink::fuzz

#endif  // NPULINK_TESTS_FUZZ_DEMAND_H_
