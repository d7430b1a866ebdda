// Links are suspended when a daemon or the network is lost, and resume only between the same ends.

#include <deque>

#include "tests/integration/recovery_rig.h"

namespace npulink::test {
namespace {

TEST_CASE("A daemon with 64 links is killed and restarted, and all work again") {
  constexpr int kLinks = 64;
  const int killed = GENERATE(0, 1);
  Cluster cluster;
  const std::string name = Cluster::Ip(1) + ":26000";
  Party server(cluster[1], {.cluster_id = kFar, .name = name});
  const Buffer from(server, Memory::kShared, 4096);
  from.Scramble(2);
  std::deque<Party> clients;
  std::deque<Buffer> buffers;
  for (uint64_t index = 0; index < kLinks; ++index) {
    Party& client = clients.emplace_back(cluster[0], EndpointOptions{.cluster_id = 100 + index});
    buffers.emplace_back(client, Memory::kShared, 4096);
    REQUIRE_OK(client.endpoint->LinkTo(name, kPatience).status());
  }

  cluster[killed].Kill();
  const Daemon& survivor = cluster[1 - killed];
  REQUIRE(Eventually([&] {
    const int suspended = LinksIn(survivor, v1::SUSPENDED);
    REQUIRE((suspended == 0 || suspended == kLinks));
    return suspended == kLinks;
  }));
  cluster[killed].Restart();
  const Clock::time_point restarted = Clock::now();
  for (int index = 0; index < kLinks; ++index) {
    REQUIRE(Eventually([&] { return Pulls(clients[index], kFar, from, buffers[index]); }));
  }
  const auto took = std::chrono::ceil<milliseconds>(Clock::now() - restarted);
  CAPTURE(took.count());
  CHECK(took < 2s + kNoise);
  CHECK(LinksIn(cluster[0], v1::READY) == kLinks);
  CHECK(LinksIn(cluster[1], v1::READY) == kLinks);
}

TEST_CASE(
    "One of two peers is frozen: its links are suspended, the other's go on, and it returns") {
  Cluster cluster({.nodes = 3, .patient = false});
  Party decode(cluster[0], {});
  Party frozen(cluster[1], {.cluster_id = 1, .name = Cluster::Ip(1) + ":26000"});
  Party healthy(cluster[2], {.cluster_id = 2, .name = Cluster::Ip(2) + ":26000"});
  const Buffer to(decode, Memory::kShared, 1 << 20);
  const Buffer first(frozen, Memory::kShared, 1 << 20);
  const Buffer second(healthy, Memory::kShared, 1 << 20);
  first.Scramble(1);
  second.Scramble(2);
  for (const int node : {1, 2}) {
    REQUIRE_OK(decode.endpoint->LinkTo(Cluster::Ip(node) + ":26000", kPatience).status());
  }

  cluster[1].Freeze();
  const Clock::time_point silent = Clock::now();
  REQUIRE(Eventually([&] {
    REQUIRE(Pulls(decode, 2, second, to));
    return LinksIn(cluster[0], v1::SUSPENDED) == 1;
  }));
  CHECK(Clock::now() - silent < 3s + kNoise);
  const absl::Status refusal =
      decode.endpoint->Pull(uint64_t{1}, Only(first.All()), Only(to.All()), kLong);
  CHECK(refusal.code() == Code::kUnavailable);
  CHECK_THAT(refusal.ToString(), Contains("suspended") && Contains("silent for 3000 ms"));

  cluster[1].Thaw();
  CHECK(Eventually([&] { return Pulls(decode, 1, first, to); }));
}

TEST_CASE("With the data network dark and the control network up, links are suspended") {
  RelayedPair pair(std::vector<std::string>{});
  const Buffer from(pair.far, Memory::kShared, 4096);
  const Buffer to(pair.near, Memory::kShared, 4096);
  from.Scramble(1);
  REQUIRE(Pulls(pair.near, kFar, from, to));

  pair.cluster.data().Hold();
  const Clock::time_point dark = Clock::now();
  for (const int node : {0, 1}) {
    REQUIRE(Eventually([&] { return LinksIn(pair.cluster[node], v1::SUSPENDED) == 1; }));
  }
  CHECK(Clock::now() - dark < 8s + kNoise);
  const absl::Status refusal =
      pair.near.endpoint->Pull(kFar, Only(from.All()), Only(to.All()), kLong);
  CHECK(refusal.code() == Code::kUnavailable);
  CHECK_THAT(refusal.ToString(), Contains("data network"));

  pair.cluster.data().Release();
  CHECK(Eventually([&] { return Pulls(pair.near, kFar, from, to); }));
}

TEST_CASE("A link does not resume once either end has unlinked or been replaced") {
  const bool restart = GENERATE(false, true);
  const bool near_goes = GENERATE(false, true);
  const bool unlinks = GENERATE(false, true);
  CAPTURE(restart, near_goes, unlinks);
  RelayedCluster cluster;
  const std::string name = Cluster::Ip(1) + ":26000";
  const std::array<EndpointOptions, 2> options = {
      {{.cluster_id = kNear}, {.cluster_id = kFar, .name = name}}};
  std::array<std::optional<Party>, 2> parties;
  for (const int node : {0, 1}) parties[node].emplace(cluster[node], options[node]);
  REQUIRE_OK(parties[0]->endpoint->LinkTo(name, kPatience).status());

  cluster.control().Cut();
  for (const int node : {0, 1}) {
    REQUIRE(Eventually([&] { return LinksIn(cluster[node], v1::SUSPENDED) == 1; }));
  }
  const int gone = near_goes ? 0 : 1;
  if (unlinks) {
    const uint64_t other = options[1 - gone].cluster_id;
    REQUIRE_OK(parties[gone]->endpoint->Unlink({{other}}, UnlinkMode::kForce, kPatience)[0]);
  } else {
    parties[gone].reset();
    parties[gone].emplace(cluster[gone], options[gone]);
  }
  if (restart) cluster[1 - gone].Restart();
  if (restart && unlinks) cluster[gone].Restart();
  cluster.control().Release();

  REQUIRE(Eventually([&] { return LinksIn(cluster[1 - gone], v1::FAULTED) == 1; }));
  CHECK(cluster[gone].Links().links().empty());
  CHECK(Eventually([&] { return parties[0]->endpoint->LinkTo(name, kPatience).ok(); }));
}

TEST_CASE("A link to oneself, and its counts of bytes, outlast what suspends it") {
  Daemon daemon;
  Party party(daemon, {.cluster_id = 5, .name = "127.0.0.1:26000"});
  const Buffer from(party, Memory::kShared, 4096);
  const Buffer to(party, Memory::kShared, 4096);
  from.Scramble(3);
  REQUIRE_OK(party.endpoint->LinkTo("127.0.0.1:26000", kPatience).status());
  daemon.Restart();
  CHECK(Eventually([&] { return Pulls(party, 5, from, to); }));

  Pair pair(Lane::kTcp);
  const Buffer far(pair.far, Memory::kShared, 4096);
  const Buffer near(pair.near, Memory::kShared, 4096);
  REQUIRE(Pulls(pair.near, kFar, far, near));
  pair.cluster[1].Restart();
  REQUIRE(Eventually([&] { return Pulls(pair.near, kFar, far, near); }));
  CHECK(pair.cluster[0].Links().links(0).bytes_received() == 2 * 4096);
}

}  // namespace
}  // namespace npulink::test
