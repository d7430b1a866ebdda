// What the network sees of two daemons, and what it can do to them.

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <sys/socket.h>

#include "absl/strings/match.h"
#include "absl/strings/substitute.h"
#include "tests/integration/hand_over_rig.h"
#include "tests/support/namespaces.h"

namespace npulink::test {
namespace {

// Every packet that passes an interface of the calling thread's namespace from now on.
class Capture {
 public:
  Capture() : socket_(socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK, htons(ETH_P_ALL))) {
    const int room = 64 << 20;
    REQUIRE(setsockopt(socket_.get(), SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof(room)) == 0);
  }

  std::string Take() const {
    std::string all;
    std::string packet(1 << 17, '\0');
    for (ssize_t size = 0; (size = recv(socket_.get(), packet.data(), packet.size(), 0)) > 0;) {
      all.append(packet, 0, size);
    }
    tpacket_stats counts{};
    socklen_t size = sizeof(counts);
    REQUIRE(getsockopt(socket_.get(), SOL_PACKET, PACKET_STATISTICS, &counts, &size) == 0);
    REQUIRE(counts.tp_drops == 0);
    return all;
  }

 private:
  const base::UniqueFd socket_;
};

TEST_CASE("Between two hosts nothing shows on the network, unless both daemons trust it") {
  const auto [near_trusts, far_trusts] = GENERATE(table<std::string, std::string>({
      {"", ""},
      {"203.0.113.0/24", ""},
      {"", "203.0.113.0/24"},
      {"203.0.113.0/24", "203.0.113.2"},
      {"203.0.113.0/24", "10.0.0.0/8,203.0.113.0/30"},
  }));
  const bool clear = absl::EndsWith(far_trusts, "/30");
  CAPTURE(near_trusts, far_trusts);

  std::vector<NetworkNamespace> hosts;
  for (int node = 0; node < 2; ++node) {
    std::optional<NetworkNamespace> host = NetworkNamespace::Create();
    if (!host) SKIP_TEST("making network namespaces needs root");
    hosts.push_back(*std::move(host));
  }
  Ip("link add cable type veth peer name cable netns " + hosts[0].path());
  const TempDir folder;
  constexpr char kNode[] = R"({"node_id": $0, "node_type": "host", "ipaddr": "203.0.113.$1",
                               "port": 2509,
                               "item_list": [{"item_id": 0, "device_id": 0}]})";
  const std::string config =
      folder.Write("numa_config.json",
                   absl::Substitute(R"({"cluster": [{"cluster_nodes": [$0, $1],
          "nodes_topology": {"type": "star", "protocol": "TCP", "topos": []}}]})",
                                    absl::Substitute(kNode, 0, 1), absl::Substitute(kNode, 1, 2)));
  std::array<std::optional<Daemon>, 2> daemons;
  for (int node = 0; node < 2; ++node) {
    hosts[node].Enter();
    Ip(absl::StrCat("address add 203.0.113.", node + 1, "/24 dev cable"));
    Ip("link set cable up");
    std::vector<std::string> flags = {"--config", config};
    const std::string& trusted = node == 0 ? near_trusts : far_trusts;
    if (!trusted.empty()) flags.push_back("--trusted-networks=" + trusted);
    daemons.at(node).emplace(flags);
  }

  const Capture capture;
  const std::string name = "203.0.113.2:26543";
  Party decode(*daemons[0], {.cluster_id = kNear});
  Party prefill(*daemons[1], {.cluster_id = kFar, .name = name});
  REQUIRE_OK(decode.endpoint->Link({{kFar, name}}, kPatience).at(0));
  const Pool source(prefill, SmallModel());
  const Pool destination(decode, SmallModel());
  source.Write(kOffered);
  const std::string key = "the key of a request";
  const Offer offer = Unwrap(prefill.endpoint->StartOffer(source.Offering(key)));
  CHECK_OK(ResultOf(Unwrap(decode.endpoint->StartClaim(destination.Claiming(key)))));
  CHECK_OK(decode.endpoint->Pull(kFar, Only(source.Select(kOffered)),
                                 Only(destination.Select(kClaimed)), kPatience));
  CHECK(destination.Holds(kClaimed));

  const std::string seen = capture.Take();
  const std::string block_list(reinterpret_cast<const char*>(kOffered.data()),
                               kOffered.size() * sizeof(uint64_t));
  CHECK(absl::StrContains(seen, source.Opening(kOffered[0])) == clear);
  CHECK(absl::StrContains(seen, block_list) == clear);
  CHECK(absl::StrContains(seen, key) == clear);
  CHECK_FALSE(absl::StrContains(seen, name));
  for (const std::optional<Daemon>& daemon : daemons) {
    CHECK(daemon->Status().peers().at(0).rails().at(0).encrypted() == !clear);
    CHECK(daemon->Links().links().at(0).rails().at(0).encrypted() == !clear);
  }
}

TEST_CASE("A flipped bit on an encrypted lane costs the rail its connection, and no wrong byte") {
  std::vector<std::string> flags = kPatientPeers;
  flags.emplace_back("--trusted-networks=none");
  RelayedPair pair(flags);
  const Memory memory = GENERATE(Memory::kShared, Memory::kPrivate);
  const Pool source(pair.far, LargeModel(), memory);
  const Pool destination(pair.near, LargeModel(), memory);
  source.Write(kOffered);
  const auto failures = [&] { return pair.cluster[0].Status().peers(0).rails(0).failures(); };

  // In a record's header, a request, a frame's header, and the payload's start and middle.
  const std::vector<std::pair<int, uint64_t>> flips = {
      {1, 3}, {1, 700}, {0, 14}, {0, 100}, {0, 4000}, {0, 8 * 65'700}, {0, 8 * 2'000'000}};
  uint32_t count = 0;
  for (const auto& [toward, bit] : flips) {
    CAPTURE(toward, bit);
    destination.Fill(kCanary);
    pair.cluster.data().FlipAfter(toward, "", bit);
    CHECK_OK(pair.near.endpoint->Pull(kFar, Only(source.Select(kOffered)),
                                      Only(destination.Select(kClaimed)), kPatience));
    CHECK(destination.Holds(kClaimed));
    ++count;
    REQUIRE(std::cmp_equal(pair.cluster.data().flips(), count));
    REQUIRE(failures() == count);
  }
  CHECK_THAT(pair.cluster[0].Log(), Contains("the network has damaged or altered it"));
}

}  // namespace
}  // namespace npulink::test
