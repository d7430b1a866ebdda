// Peers that fall silent, die and come back, and networks that go.

#include <poll.h>
#include <unistd.h>

#include <csignal>
#include <deque>
#include <future>
#include <iostream>

#include "absl/strings/match.h"
#include "driver/tcp/sockets.h"
#include "proto/ipc/descriptors.h"
#include "tests/integration/recovery_rig.h"
#include "tests/support/child.h"

namespace npulink::test {
namespace {

constexpr uint64_t kOnlyCache = 1;
constexpr int kMeshClients = 32;

absl::Status PullCache(Endpoint& endpoint, uint64_t cluster, Range to) {
  const uint64_t block = 0;
  const Blocks from{kOnlyCache, 0, 1, {&block, 1}, 0, to.length};
  return endpoint.Pull(cluster, absl::MakeConstSpan(&from, 1), Only(to), kPatience);
}

// For child programs: an endpoint with one cache, all of whose bytes have one value.
struct Server {
  Server(uint64_t cluster_id, const std::string& name, size_t bytes, int value)
      : endpoint(Endpoint::Open(session, {.cluster_id = cluster_id, .name = name}).value()) {
    void* const memory = session.Allocate(0, bytes).value();
    std::memset(memory, value, bytes);
    if (!endpoint->RegisterCache(kOnlyCache, {{memory}, 1, bytes}).ok()) std::abort();
  }

  Session session = Session::Attach().value();
  std::unique_ptr<Endpoint> endpoint;
};

void AwaitWord() {
  std::string line;
  std::getline(std::cin, line);
}

// Arguments: the name, the bytes, their value, and whether to fork a child that outlives it.
const ChildProgram kPrefill("prefill", [](const std::vector<std::string>& arguments) {
  const Server server(kFar, arguments.at(0), std::stoul(arguments.at(1)),
                      std::stoi(arguments.at(2)));
  const pid_t child = arguments.size() > 3 ? fork() : -1;
  if (child == 0) _exit(poll(nullptr, 0, 120'000));
  std::cout << child << '\n';
  AwaitWord();
  return 0;
});

std::string MeshName(int client) {
  return absl::StrCat(Cluster::Ip(client % 2), ":", 26000 + client);
}

const ChildProgram kMesh("mesh", [](const std::vector<std::string>& arguments) {
  const int own = std::stoi(arguments.at(0));
  const Server server(own, MeshName(own), 1, own);
  std::vector<LinkTarget> others;
  for (int client = 0; client < kMeshClients; ++client) {
    if (client != own) others.push_back({static_cast<uint64_t>(client), MeshName(client)});
  }
  std::cout << "ready\n";
  AwaitWord();
  for (const absl::Status& result : server.endpoint->Link(others, kPatience)) {
    if (!result.ok() && !absl::IsAlreadyExists(result)) std::cout << result << '\n';
  }
  std::cout << "linked\n";
  AwaitWord();
  auto* const byte = static_cast<uint8_t*>(server.session.Allocate(0, 1).value());
  server.endpoint->RegisterRegion(byte, 1).value();
  for (const LinkTarget& other : others) {
    const absl::Status pulled =
        PullCache(*server.endpoint, other.cluster_id, {reinterpret_cast<uintptr_t>(byte), 1});
    if (!pulled.ok() || *byte != other.cluster_id) std::cout << other.name << pulled << '\n';
  }
  std::cout << "pulled\n";
  AwaitWord();
  return 0;
});

TEST_CASE(
    "A link to a peer that accepts and stays silent times out, and its late reply makes none") {
  const bool warm = GENERATE(false, true);
  CAPTURE(warm);
  Cluster cluster;
  const LinkTarget target{kFar, Cluster::Ip(1) + ":26000"};
  Party near(cluster[0], {.cluster_id = kNear});
  Party far(cluster[1], {.cluster_id = kFar, .name = target.name});
  const Buffer from(far, Memory::kShared, 4096);
  const Buffer to(near, Memory::kShared, 4096);
  from.Scramble(1);
  if (warm) {
    REQUIRE_OK(near.endpoint->Link({target}, kPatience)[0]);
    REQUIRE_OK(near.endpoint->Unlink({target}, UnlinkMode::kBothEnds, kPatience)[0]);
  }

  // Its kernel still accepts.
  cluster[1].Freeze();
  const Clock::time_point start = Clock::now();
  const absl::Status late = near.endpoint->Link({target}, 500ms)[0];
  const Clock::duration took = Clock::now() - start;
  CHECK(late.code() == Code::kDeadlineExceeded);
  CHECK(took >= 500ms);
  CHECK(took < 600ms + kNoise);

  cluster[1].Thaw();
  // Its answer follows the late one.
  CHECK(near.endpoint->LinkTo(Cluster::Ip(1) + ":1", kPatience).status().code() ==
        Code::kUnavailable);
  for (const int node : {0, 1}) {
    CHECK(Eventually([&] { return cluster[node].Links().links().empty(); }));
  }
  REQUIRE_OK(near.endpoint->Link({target}, kPatience)[0]);
  CHECK(Pulls(near, kFar, from, to));
}

TEST_CASE("Prefill is killed in mid-pull and comes back with other contents, again and again") {
  constexpr size_t kBytes = 8 << 20;
  Cluster cluster;
  const int node = GENERATE(0, 1);
  const std::string name = Cluster::Ip(node) + ":26000";
  Party decode(cluster[0], {.cluster_id = kNear});
  const Buffer to(decode, Memory::kShared, kBytes);

  for (int round = 0; round < Scaled(10, 200); ++round) {
    CAPTURE(node, round);
    const uint8_t value = round % 100;
    Process prefill(kPrefill.Command({name, absl::StrCat(kBytes), absl::StrCat(value)}),
                    cluster[node].ClientEnvironment());
    prefill.ReadLine();
    to.Fill(kCanary);
    const absl::Status stale = PullCache(*decode.endpoint, kFar, to.All());
    REQUIRE(stale.code() == (round == 0 ? Code::kFailedPrecondition : Code::kAborted));
    REQUIRE(to.IsAll(kCanary));

    REQUIRE_OK(decode.endpoint->LinkTo(name, kPatience).status());
    std::atomic<int> pulled = 0;
    auto pulls = std::async(std::launch::async, [&] {
      absl::Status status;
      for (; (status = PullCache(*decode.endpoint, kFar, to.All())).ok(); ++pulled) {
        if (to.data()[0] != value || std::memcmp(to.data(), to.data() + 1, kBytes - 1) != 0) {
          return absl::InternalError("wrong bytes");
        }
      }
      return status;
    });
    CHECK(Eventually([&] { return pulled > 0; }));
    prefill.Kill();
    const absl::Status ended = pulls.get();
    INFO(ended);
    REQUIRE((absl::IsAborted(ended) || absl::IsCancelled(ended)));
    REQUIRE(Eventually([&] { return LinksIn(cluster[0], v1::FAULTED) == 1; }));
  }
}

TEST_CASE("When the network is cut, watchers see links go down and come up, and pulls then work") {
  // A short cut shows only if it resets the connections. A long one shows by its silence.
  const bool resets = GENERATE(true, false);
  const Clock::duration length = resets ? 2s : Scaled(4s, 20s);
  CAPTURE(resets);
  RelayedCluster cluster(std::vector<std::string>{});
  const std::string name = Cluster::Ip(1) + ":26000";
  Party near(cluster[0], {.cluster_id = kNear});
  Party far(cluster[1], {.cluster_id = kFar, .name = name});
  const Buffer from(far, Memory::kShared, 1 << 20);
  const Buffer to(near, Memory::kShared, 1 << 20);
  from.Scramble(1);
  REQUIRE_OK(near.endpoint->LinkTo(name, kPatience).status());
  std::deque<Process> watchers;
  for (const int node : {0, 1}) {
    watchers.emplace_back(std::vector<std::string>{ProgramPath("npulink"), "channels", "--watch"},
                          cluster[node].ClientEnvironment());
    REQUIRE(Eventually([&] { return !watchers.back().Stderr().empty(); }));
  }

  const Clock::time_point cut = Clock::now();
  for (Relay* relay : {&cluster.control(), &cluster.data()}) resets ? relay->Cut() : relay->Hold();
  for (const Process& watcher : watchers) {
    REQUIRE(Eventually([&] { return absl::StrContains(watcher.Stdout(), "suspended"); }));
  }
  CHECK(near.endpoint->Pull(kFar, Only(from.All()), Only(to.All()), kLong).code() ==
        Code::kUnavailable);
  std::this_thread::sleep_until(cut + length);

  for (Relay* relay : {&cluster.control(), &cluster.data()}) relay->Release();
  for (const Process& watcher : watchers) {
    REQUIRE(Eventually([&] {
      const std::string seen = watcher.Stdout();
      return seen.find("ready", seen.find("suspended")) != std::string::npos;
    }));
  }
  CHECK(Eventually([&] { return Pulls(near, kFar, from, to); }));
}

TEST_CASE("A client with 1 GiB is gone at once although its child lives, and an idle one stays") {
  Pair idle(Lane::kTcp);
  const Buffer from(idle.far, Memory::kShared, 4096);
  const Buffer to(idle.near, Memory::kShared, 4096);
  from.Scramble(1);
  const Daemon& home = idle.cluster[1];
  const int mappings = home.resources().memfd_mappings;
  const std::string name = Cluster::Ip(1) + ":26001";
  Process victim(kPrefill.Command({name, absl::StrCat(1 << 30), "7", "fork"}),
                 home.ClientEnvironment());
  const pid_t child = std::stoi(victim.ReadLine(kLong));
  Party decode(idle.cluster[0], {.cluster_id = 9});
  REQUIRE_OK(decode.endpoint->LinkTo(name, kPatience).status());

  const Clock::time_point killed = Clock::now();
  victim.Signal(SIGKILL);
  REQUIRE(Eventually([&] {
    return home.Status().sessions_size() == 1 && home.resources().memfd_mappings == mappings &&
           LinksIn(idle.cluster[0], v1::FAULTED) == 1;
  }));
  CHECK(Clock::now() - killed < 1s + kNoise);
  CHECK(kill(child, 0) == 0);
  CHECK(home.Links().links_size() == 1);
  CHECK(Pulls(idle.near, kFar, from, to));
}

TEST_CASE("32 clients link to each other at once, in both directions, beside silent strangers") {
  Cluster cluster;
  std::vector<base::UniqueFd> strangers;
  for (const int node : {0, 1}) {
    const uint16_t port = cluster.config().control(node).port();
    strangers.push_back(Unwrap(driver::tcp::Dial(Cluster::Ip(node), port, Cluster::Ip(1 - node))));
    strangers.push_back(Unwrap(ipc::ConnectUnix(cluster[node].socket(), SOCK_STREAM)));
  }
  std::deque<Process> clients;
  for (int client = 0; client < kMeshClients; ++client) {
    clients.emplace_back(kMesh.Command({absl::StrCat(client)}),
                         cluster[client % 2].ClientEnvironment());
  }
  const auto all_say = [&](const std::string& word) {
    for (Process& client : clients) REQUIRE(client.ReadLine(kLong) == word);
  };
  all_say("ready");

  const Clock::time_point start = Clock::now();
  for (const Process& client : clients) client.WriteLine("link");
  all_say("linked");
  constexpr int kEnds = kMeshClients / 2 * (kMeshClients - 1);
  for (const int node : {0, 1}) {
    REQUIRE(Eventually([&] { return LinksIn(cluster[node], v1::READY) == kEnds; }));
  }
  CHECK(Clock::now() - start < 5s + kNoise);
  for (const int node : {0, 1}) CHECK(cluster[node].Links().links_size() == kEnds);
  for (const Process& client : clients) client.WriteLine("pull");
  all_say("pulled");
}

}  // namespace
}  // namespace npulink::test
