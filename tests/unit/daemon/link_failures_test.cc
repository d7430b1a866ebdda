#include "daemon/link/link_failures.h"

#include <chrono>

#include "tests/support/testing.h"
#include "tests/unit/fake_executor.h"

namespace npulink::test {
namespace {

using daemon::LinkFailures;

TEST_CASE("A full table of failed links forgets the oldest, whoever tried it") {
  FakeExecutor control;
  LinkFailures failures(control);
  const auto fail = [&](uid_t user, uint64_t cluster_id) {
    control.Advance(std::chrono::milliseconds(1));
    failures.Record(user, 1, {.cluster_id = cluster_id}, absl::UnavailableError("nobody answers"));
  };
  for (uint64_t id = 1; id <= LinkFailures::kRemembered; ++id) fail(2000, id);
  fail(2000, 1);
  fail(1000, 7);
  fail(1000, 8);

  const LinkFailures::Latest& latest = failures.latest();
  CHECK(latest.size() == LinkFailures::kRemembered);
  CHECK(latest.contains({1000, "cluster 7"}));
  CHECK(latest.contains({1000, "cluster 8"}));
  CHECK(latest.contains({2000, "cluster 1"}));
  CHECK_FALSE(latest.contains({2000, "cluster 2"}));
  CHECK_FALSE(latest.contains({2000, "cluster 3"}));
}

}  // namespace
}  // namespace npulink::test
