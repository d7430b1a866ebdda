// What doctor_test.py and drain_test.py cannot stage: a faulty network, RoCE and keyed channels.

#include <array>
#include <string>
#include <vector>

#include "npulink/endpoint.h"
#include "tests/support/daemon.h"
#include "tests/support/guest.h"
#include "tests/support/relay.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

using Catch::Matchers::Contains;

std::string OutputOf(const Daemon& daemon, int exit_code, std::vector<std::string> command) {
  command.insert(command.begin(), ProgramPath("npulink"));
  const Finished finished = Run(command, daemon.ClientEnvironment());
  INFO(finished);
  REQUIRE(finished.exit_code == exit_code);
  return finished.out;
}

TEST_CASE("The doctor tries the transport that links would get") {
  const Cluster cluster;
  const std::string report = OutputOf(cluster[0], 0, {"doctor", "--peer", "1", "--timeout", "30"});
  if (OverRoce()) {
    CHECK_THAT(report, Contains("over roce") && Contains("ok    rdma") && Contains("ACTIVE"));
  } else {
    CHECK_THAT(report, Contains("over tcp") && !Contains("rdma"));
  }
}

TEST_CASE("The doctor finds one flipped bit, and a lane that carries nothing") {
  RelayedCluster cluster;
  const std::vector<std::string> doctor = {"doctor", "--json", "--peer", "1", "--timeout", "5"};
  OutputOf(cluster[0], 0, doctor);

  // The range that the first large transfer names. The first push follows it.
  const std::array<uint64_t, 2> range = {0x1000, 4 << 20};
  cluster.data().FlipAfter(1, {reinterpret_cast<const char*>(range.data()), sizeof(range)},
                           800'000);
  CHECK_THAT(OutputOf(cluster[0], 1, doctor), Contains("wrong bytes arrived"));
  CHECK(cluster.data().flips() == 1);

  cluster.data().Hold();
  CHECK_THAT(OutputOf(cluster[0], 1, doctor), Contains("avail_ports"));
}

TEST_CASE("A draining node refuses keyed channels, whichever end opens them and when") {
  const Cluster cluster;
  const Session own = Unwrap(Session::Attach(cluster[0].socket()));
  const Session other = Unwrap(Session::Attach(cluster[1].socket()));
  const auto here = Unwrap(Endpoint::Open(own, {}));
  const auto there = Unwrap(Endpoint::Open(other, {}));
  const auto call = [&](const std::string& key) {
    return Unwrap(there->OpenChannels({{.key = key, .remote_ip = Cluster::Ip(0), .dials = true}},
                                      3 * kPatience));
  };
  const std::vector<ChannelId> before = call("before");
  OutputOf(cluster[0], 0, {"drain"});

  const absl::Status refusal = here->OpenChannels({{.key = "own"}}, kPatience).status();
  CHECK_THAT(std::string(refusal.message()), Contains("node 0 is draining"));
  for (const std::vector<ChannelId>& ids : {before, call("after")}) {
    CHECK(Unwrap(other.AwaitChannels(ids, kPatience)).at(0) == ChannelStatus::kFailed);
  }
  CHECK_THAT(OutputOf(cluster[1], 0, {"channels"}), Contains("node 0 is draining"));
}

}  // namespace
}  // namespace npulink::test
