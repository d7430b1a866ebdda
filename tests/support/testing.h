// What every test file includes: Catch2 and our additions to it. The support code reports its own
// failures by throwing, which fails the test with the exception's text.

#ifndef NPULINK_TESTS_SUPPORT_TESTING_H_
#define NPULINK_TESTS_SUPPORT_TESTING_H_

#include <catch2/catch.hpp>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tests/support/eventually.h"
#include "tests/support/verdict.h"

// Leaves the test case, which ctest then counts as skipped.
#define SKIP_TEST(reason)                 \
  do {                                    \
    ::npulink::test::MarkSkipped(reason); \
    return;                               \
  } while (false)

// For an absl::Status. A failure shows its code and message.
#define REQUIRE_OK(status) REQUIRE((status) == absl::OkStatus())
#define CHECK_OK(status) CHECK((status) == absl::OkStatus())

namespace npulink::test {

#ifdef __SANITIZE_ADDRESS__
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = false;
#endif

// The value, or else the test ends with the error.
template <typename T>
T Unwrap(absl::StatusOr<T> result) {
  REQUIRE_OK(result.status());
  return *std::move(result);
}

}  // namespace npulink::test

#endif  // NPULINK_TESTS_SUPPORT_TESTING_H_
