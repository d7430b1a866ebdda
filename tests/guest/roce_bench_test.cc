// npulink bench --transport roce, with no RDMA device and with the guest's.

#include <filesystem>
#include <memory>
#include <string>

#include "absl/strings/str_cat.h"
#include "tests/support/files.h"
#include "tests/support/guest.h"
#include "tests/support/process.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

using Catch::Matchers::Contains;

constexpr char kNeedsGuest[] = "RoCE is tested in the guest, which has Soft-RoCE";

Finished Shell(const std::string& script) {
  return Run({"sh", "-ec", script}, {{"NPULINK", ProgramPath("npulink")}}, 6 * kPatience);
}

Finished Bench(const std::string& options, const std::string& launcher = "") {
  return Shell(absl::StrCat(launcher, R"( "$NPULINK" bench --transport roce --runs 1 )", options));
}

// Root too is then bound by the limit.
std::string WithLockedMemory(int mib) {
  return absl::StrCat("ulimit -l ", mib << 10, "; setpriv --bounding-set -ipc_lock");
}

// Changes the guest's devices for as long as the result lives.
std::shared_ptr<void> Rewire(const std::string& change, const std::string& undo) {
  REQUIRE(Shell(change).exit_code == 0);
  return {nullptr, [undo](void*) { CHECK(Shell(undo).exit_code == 0); }};
}

void CheckVerified(const Finished& bench) {
  INFO(bench);
  CHECK(bench.exit_code == 0);
  CHECK_THAT(bench.out, Contains("over roce") && Contains("every byte"));
}

TEST_CASE("Without an RDMA device the bench fails and says so") {
  std::error_code absent;
  if (!std::filesystem::is_empty("/sys/class/infiniband", absent) && !absent) {
    SKIP_TEST("this machine has an RDMA device");
  }
  const Finished bench = Bench("");
  CHECK(bench.exit_code == 1);
  CHECK(bench.out.empty());
  CHECK_THAT(bench.err, Contains("no RDMA device"));
}

TEST_CASE("The bench finds two ends of a rail, and fits its pool to Soft-RoCE") {
  if (!OverRoce()) SKIP_TEST(kNeedsGuest);
  const Finished bench = Bench("");
  CheckVerified(bench);
  CHECK_THAT(bench.err, Contains("rxe0a (192.0.2.1)") && Contains("rxe0b (192.0.2.2)") &&
                            Contains("shrunk to 36 MB, because Soft-RoCE"));
}

TEST_CASE("The bench uses a lone device at both ends, within the locked-memory limit") {
  if (!OverRoce()) SKIP_TEST(kNeedsGuest);
  const auto rewired =
      Rewire("for end in 0a 0b 1a; do rdma link delete rxe$end; done",
             "for end in 0a 0b 1a; do rdma link add rxe$end type rxe netdev rail$end; done");
  const Finished bench = Bench("--workload 65536 --op push", WithLockedMemory(64));
  CheckVerified(bench);
  CHECK_THAT(bench.err, Contains("rxe1b (198.51.100.2), and decode on rxe1b") &&
                            Contains("because the locked-memory limit"));
}

TEST_CASE("The bench names what keeps it from RoCE") {
  if (!OverRoce()) SKIP_TEST(kNeedsGuest);
  const Finished limited = Bench("", WithLockedMemory(8));
  CHECK(limited.exit_code == 1);
  CHECK_THAT(limited.err, Contains("locked-memory limit") && Contains("ulimit -l"));

  // Enough for this pool, but the daemons ask for more, and would otherwise use TCP.
  const Finished refused = Bench("--workload 1024", WithLockedMemory(17));
  CHECK(refused.exit_code == 1);
  CHECK_THAT(refused.err, Contains("--strict-roce") && Contains("ulimit -l"));

  const auto rewired = Rewire("for end in 0a 0b 1a 1b; do ip link set rail$end down; done",
                              "for end in 0a 0b 1a 1b; do ip link set rail$end up; done");
  const Finished down = Bench("");
  CHECK(down.exit_code == 1);
  CHECK_THAT(down.err, Contains("rxe0a has no active port"));
}

}  // namespace
}  // namespace npulink::test
