// Four daemons on hosts of their own, and 16 clients, under random kills, freezes and partitions.

#include <future>
#include <iostream>
#include <latch>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "npulink/v1/operator.pb.h"
#include "tests/integration/chaos_client.h"
#include "tests/integration/recovery_rig.h"
#include "tests/support/namespaces.h"

namespace npulink::test {
namespace {

// Far longer than any fault and any call's time-out together.
constexpr Clock::duration kLongestSilence = 60s;

class Chaos {
 public:
  // The calling thread is in `hub`, which gets the switch.
  Chaos(NetworkNamespace hub, bool encrypted) : hub_(std::move(hub)), encrypted_(encrypted) {
    Ip("link add switch type bridge");
    Ip("link set switch up");
    std::vector<std::string> nodes;
    for (int node = 0; node < kChaosNodes; ++node) {
      hosts_.emplace_back(NetworkNamespace::Create().value());
      Ip(absl::Substitute("link add cable type veth peer name port$0 netns $1", node, hub_.path()));
      Ip(absl::StrCat("address add ", ChaosIp(node), "/24 dev cable"));
      Ip("link set cable up");
      hub_.Enter();
      Ip(absl::StrCat("link set port", node, " up master switch"));
      nodes.push_back(absl::Substitute(
          R"({"node_id": $0, "node_type": "host", "ipaddr": "$1", "port": 2509,
              "item_list": [{"item_id": 0, "device_id": 0}]})",
          node, ChaosIp(node)));
    }
    const std::string config =
        folder_.Write("numa_config.json", absl::Substitute(R"({"cluster": [{"cluster_nodes": [$0],
            "nodes_topology": {"type": "star", "protocol": "TCP", "topos": []}}]})",
                                                           absl::StrJoin(nodes, ",")));
    for (int node = 0; node < kChaosNodes; ++node) {
      hosts_[node].Enter();
      std::vector<std::string> flags = {"--config",         config,         "--node-id",
                                        absl::StrCat(node), "--io-threads", "2"};
      if (!encrypted) flags.push_back("--trusted-networks=" + ChaosIp(0) + "/24");
      daemons_[node].emplace(flags);
    }
    hub_.Enter();
    idle_ = daemons_[0]->resources();
    for (int client = 0; client < kChaosClients; ++client) StartClient(client);
  }

  void Run(Clock::duration time) {
    for (const Clock::time_point end = Clock::now() + time; Clock::now() < end;) {
      if (random_() % 12 == 0) Harm();
      if (random_() % 8 == 0) CrossLinks();
      std::this_thread::sleep_for(50ms);
      Repair(Clock::now());
      WatchClients();
    }
    Repair(Clock::time_point::max());
  }

  // Every client must reach every other, and when they are gone the daemons must hold nothing.
  void CheckRecovery() {
    for (const Client& client : clients_) client.process->WriteLine("settle");
    for (const Client& client : clients_) {
      REQUIRE(Eventually(
          [&] {
            REQUIRE(client.process->IsRunning());
            return absl::StrContains(client.process->Stdout(), "settled");
          },
          4 * kLong));
    }
    for (Client& client : clients_) Retire(client);
    const v1::GetStatusResponse settled = daemons_[0]->Status();
    for (const v1::PeerInfo& peer : settled.peers()) {
      for (const v1::RailInfo& rail : peer.rails()) {
        CHECK(rail.encrypted() == (encrypted_ && rail.up()));
      }
    }
    for (const std::optional<Daemon>& daemon : daemons_) {
      CHECK(Eventually([&] {
        const v1::GetStatusResponse status = daemon->Status();
        return status.sessions_size() == 0 && status.links() == 0 &&
               daemon->resources().memfd_mappings == 0;
      }));
    }
    // A peer costs up to six, and may be known twice. Beside those, there is a data port.
    CHECK(Eventually([&] {
      return daemons_[0]->resources().descriptors <= idle_.descriptors + 12 * (kChaosNodes - 1);
    }));
    CHECK(checked_bytes_ > 100 << 20);
    CHECK(crossed_ > 100);
    const int64_t memory = MemoryOf(daemons_[0]->pid(), "RssAnon");
    if (!kSanitized) CHECK(memory < 32 << 20);
    std::cout << faults_ << " faults, " << crossed_ / 2 << " crossed links, "
              << (checked_bytes_ >> 20) << " MiB checked. The daemon that was never killed has "
              << (memory >> 10) << " KiB and " << daemons_[0]->resources().descriptors
              << " descriptors.\n";
  }

 private:
  struct Client {
    std::unique_ptr<Process> process;
    size_t output = 0;
    Clock::time_point heard;
  };

  void StartClient(int number) {
    clients_[number] = {std::make_unique<Process>(
                            kChaosClient.Command({absl::StrCat(number), absl::StrCat(++lives_),
                                                  daemons_[(number + 1) % kChaosNodes]->socket()}),
                            daemons_[number % kChaosNodes]->ClientEnvironment()),
                        0, Clock::now()};
  }

  void Retire(Client& client) {
    REQUIRE(client.process->IsRunning());
    const std::vector<std::string> lines =
        absl::StrSplit(client.process->Stdout(), '\n', absl::SkipEmpty());
    if (uint64_t bytes = 0; !lines.empty() && absl::SimpleAtoi(lines.back(), &bytes)) {
      checked_bytes_ += bytes;
    }
    client.process.reset();
  }

  void WatchClients() {
    if (++watches_ % 20 != 0) return;
    for (Client& client : clients_) {
      if (client.process == nullptr) continue;
      REQUIRE(client.process->IsRunning());
      const size_t output = client.process->Stdout().size();
      if (std::exchange(client.output, output) != output) client.heard = Clock::now();
      if (Clock::now() - client.heard > kLongestSilence) FAIL("a client hangs");
    }
  }

  // Pairs of endpoints on two nodes that nothing ails just now link to each other at once. A
  // connection may yet be lost to an earlier fault, but that only suspends a link.
  void CrossLinks() {
    const int first = static_cast<int>(random_() % kChaosNodes);
    const std::array<int, 2> nodes = {first,
                                      (first + 1 + static_cast<int>(random_() % 3)) % kChaosNodes};
    for (const int node : nodes) {
      if (repairs_.contains(absl::StrCat("daemon", node)) ||
          repairs_.contains(absl::StrCat("port", node))) {
        return;
      }
    }
    constexpr int kEnds = 32;
    const auto name_of = [&](int end) {
      return absl::StrCat(ChaosIp(nodes[end % 2]), ":", 28000 + end);
    };
    const std::array sessions = {Unwrap(Session::Attach(daemons_[nodes[0]]->socket())),
                                 Unwrap(Session::Attach(daemons_[nodes[1]]->socket()))};
    std::array<std::unique_ptr<Endpoint>, kEnds> ends;
    for (int end = 0; end < kEnds; ++end) {
      ends[end] = Unwrap(
          Endpoint::Open(sessions[end % 2], {.cluster_id = kNear + end % 2, .name = name_of(end)}));
    }
    std::latch start(kEnds);
    std::array<std::future<bool>, kEnds> calls;
    for (int end = 0; end < kEnds; ++end) {
      calls[end] = std::async(std::launch::async, [&, end] {
        start.arrive_and_wait();
        return ends[end]->LinkTo(name_of(end ^ 1), 1s).ok();
      });
    }
    std::array<bool, kEnds> linked{};
    for (int end = 0; end < kEnds; ++end) linked[end] = calls[end].get();
    std::this_thread::sleep_for(20ms);
    for (int end = 0; end < kEnds; ++end) {
      if (!linked[end] || !linked[end ^ 1]) continue;
      ++crossed_;
      const absl::Status state = ends[end]->Resolve(kFar - end % 2, kPatience).status();
      if (!state.ok() && !absl::IsUnavailable(state))
        FAIL("links that crossed do not work: " << state);
    }
  }

  // Nothing is harmed twice at once.
  void Harm() {
    const int number = static_cast<int>(random_() % kChaosClients);
    const int node = number % kChaosNodes;
    const uint64_t kind = random_() % 7;
    // Node 0 lives through it all, so that a leak has time to show.
    if (kind == 4 && node == 0) return;
    const std::string victim = absl::StrCat(kind < 4   ? "client"
                                            : kind < 6 ? "daemon"
                                                       : "port",
                                            kind < 4 ? number : node);
    if (repairs_.contains(victim)) return;
    ++faults_;
    // Some outlast the limit on silence.
    auto& [due, repair] = repairs_[victim];
    due = Clock::now() + milliseconds(random_() % (random_() % 4 == 0 ? 6000 : 500));
    Daemon& daemon = *daemons_[node];
    if (kind < 2) {
      Retire(clients_[number]);
      repair = [this, number] { StartClient(number); };
    } else if (kind < 4) {
      clients_[number].process->Freeze();
      repair = [this, number] { clients_[number].process->Thaw(); };
    } else if (kind == 4) {
      daemon.Kill();
      repair = [this, node, &daemon] {
        hosts_[node].Enter();
        daemon.Restart();
        hub_.Enter();
      };
    } else if (kind == 5) {
      daemon.Freeze();
      repair = [&daemon] { daemon.Thaw(); };
    } else {
      // Its cable stays up, and its packets vanish.
      Ip(absl::StrCat("link set ", victim, " nomaster"));
      repair = [victim] { Ip(absl::StrCat("link set ", victim, " master switch")); };
    }
  }

  void Repair(Clock::time_point now) {
    std::erase_if(repairs_, [now](const auto& entry) {
      const auto& [due, repair] = entry.second;
      if (due <= now) repair();
      return due <= now;
    });
  }

  const NetworkNamespace hub_;
  const bool encrypted_;
  std::vector<NetworkNamespace> hosts_;
  TempDir folder_;
  std::array<std::optional<Daemon>, kChaosNodes> daemons_;
  Resources idle_;
  std::array<Client, kChaosClients> clients_;
  std::map<std::string, std::pair<Clock::time_point, std::function<void()>>> repairs_;
  std::mt19937_64 random_{1};
  uint64_t lives_ = 0;
  uint64_t watches_ = 0;
  uint64_t faults_ = 0;
  uint64_t crossed_ = 0;
  uint64_t checked_bytes_ = 0;
};

void RunChaos(bool encrypted) {
  std::optional<NetworkNamespace> hub = NetworkNamespace::Create();
  if (!hub) SKIP_TEST("making network namespaces needs root");
  Chaos chaos(*std::move(hub), encrypted);
  chaos.Run(Scaled(1min, 15min));
  chaos.CheckRecovery();
}

TEST_CASE("Random faults cause no wrong byte, hang or leak on encrypted lanes") { RunChaos(true); }
TEST_CASE("Random faults cause no wrong byte, hang or leak on clear lanes") { RunChaos(false); }

}  // namespace
}  // namespace npulink::test
