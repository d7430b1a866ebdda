// Rails that fail and return under real transfers: tcp in network namespaces, and roce in the
// guest.

#include <atomic>
#include <filesystem>
#include <future>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "npulink/v1/operator.pb.h"
#include "tests/integration/native_pair.h"
#include "tests/support/namespaces.h"

namespace npulink::test {
namespace {

using namespace std::chrono_literals;
using Catch::Matchers::Contains;

struct Wiring {
  std::string protocol;
  // For each node: its own address, and those of its two cards.
  std::array<std::array<std::string, 3>, 2> addresses;
  std::string planes = R"({"plane_id": 0, "devices": [0]}, {"plane_id": 1, "devices": [1]})";

  std::string Description() const {
    const auto node = [this](int id) {
      return absl::Substitute(
          R"({"node_id": $0, "node_type": "box", "ipaddr": "$1", "port": $2, "item_list": [
              {"item_id": 0, "device_id": 0, "ipaddr": "$3"},
              {"item_id": 1, "device_id": 1, "ipaddr": "$4"}]})",
          id, addresses[id][0], ports[id].port(), addresses[id][1], addresses[id][2]);
    };
    return absl::Substitute(R"({"cluster": [{"cluster_nodes": [$0, $1],
        "nodes_topology": {"type": "star", "protocol": "$2", "topos": [$3]}}]})",
                            node(0), node(1), protocol, planes);
  }

  std::array<ReservedPort, 2> ports{ReservedPort("0.0.0.0"), ReservedPort("0.0.0.0")};
};

// Two daemons with a linked process each. `enter` is called with each node before its daemon
// starts.
class Railway {
 public:
  static constexpr size_t kBytes = 12 << 20;

  explicit Railway(
      const Wiring& wiring, const std::function<void(int)>& enter = [](int) {},
      const std::vector<std::string>& more_flags = kPatientPeers)
      : name_(wiring.addresses[1][0] + ":26000") {
    const std::string path = folder_.Write("numa_config.json", wiring.Description());
    for (const int node : {1, 0}) {
      enter(node);
      std::vector<std::string> flags = {"--config", path, "--node-id", absl::StrCat(node)};
      flags.insert(flags.end(), more_flags.begin(), more_flags.end());
      daemons_[node].emplace(flags);
    }
    near_.emplace(*daemons_[0], EndpointOptions{.cluster_id = kNear});
    far_.emplace(*daemons_[1], EndpointOptions{.cluster_id = kFar, .name = name_});
    own_.emplace(*near_, Memory::kShared, kBytes);
    other_.emplace(*far_, Memory::kShared, kBytes);
  }

  absl::Status Link() { return near_->endpoint->Link({{kFar, name_}}, 2 * kPatience).at(0); }

  // A pull or a push of new contents.
  absl::Status Move(uint64_t round) {
    const bool pull = round % 2 == 0;
    (pull ? other_ : own_)->Scramble(round);
    const Range own = own_->All();
    const Range other = other_->All();
    absl::Status status = pull ? near_->endpoint->Pull(kFar, Only(other), Only(own), 2 * kPatience)
                               : near_->endpoint->Push(kFar, Only(own), Only(other), 2 * kPatience);
    if (status.ok() && std::memcmp(own_->data(), other_->data(), kBytes) != 0) {
      return absl::DataLossError(absl::StrCat("wrong bytes in round ", round));
    }
    return status;
  }

  pid_t pid(int node) const { return daemons_[node]->pid(); }
  v1::PeerInfo Peer() const { return daemons_[0]->Status().peers(0); }
  uint64_t Carried(int rail) const {
    const v1::RailInfo info = Peer().rails(rail);
    return info.bytes_received() + info.bytes_sent();
  }

 private:
  TempDir folder_;
  std::string name_;
  std::array<std::optional<Daemon>, 2> daemons_;
  std::optional<Party> near_;
  std::optional<Party> far_;
  std::optional<Buffer> own_;
  std::optional<Buffer> other_;
};

TEST_CASE("A peer's rails are served by different threads") {
  Railway railway(
      {"TCP", {{{"127.0.0.1", "127.0.1.1", "127.0.2.1"}, {"127.0.0.2", "127.0.1.2", "127.0.2.2"}}}},
      [](int) {}, {"--io-threads", "4", "--peer-timeout", "60000"});
  REQUIRE_OK(railway.Link());
  REQUIRE(Eventually([&] { return railway.Peer().rails(0).up() && railway.Peer().rails(1).up(); }));
  for (uint64_t round = 0; round < 40; round += 2) REQUIRE_OK(railway.Move(round));
  CHECK(std::min(railway.Carried(0), railway.Carried(1)) > Railway::kBytes);

  // A thread that has carried a rail's bytes has spent far more time than one that has not.
  std::vector<int64_t> times;
  const std::string tasks = absl::StrCat("/proc/", railway.pid(0), "/task/");
  for (const std::string& thread : ListFolder(tasks)) {
    if (ReadFile(tasks + thread + "/comm") != "io\n") continue;
    times.push_back(std::stoll(ReadFile(tasks + thread + "/schedstat")));
  }
  REQUIRE(times.size() == 4);
  std::ranges::sort(times, std::greater());
  CAPTURE(times);
  CHECK(times[1] > 3 * times[2]);
}

// Takes the rails down in turn, ten times in all, while transfers run without a pause.
void Flap(Railway& railway, const std::string& transport) {
  REQUIRE_OK(railway.Link());
  REQUIRE(railway.Peer().transport() == transport);
  std::atomic<uint64_t> rounds = 0;
  std::atomic<bool> done = false;
  auto traffic = std::async(std::launch::async, [&] {
    absl::Status status;
    for (; status.ok() && !done; ++rounds) status = railway.Move(rounds);
    return status;
  });
  const std::shared_ptr<void> end_traffic(nullptr, [&done](void*) { done = true; });
  const auto await = [&](const auto& condition) {
    const bool reached = Eventually(
        [&] { return traffic.wait_for(20ms) == std::future_status::ready || condition(); });
    if (traffic.wait_for(0s) == std::future_status::ready) FAIL(traffic.get());
    return reached;
  };

  for (int flap = 0; flap < 10; ++flap) {
    const int rail = flap % 2;
    CAPTURE(flap);
    Ip(absl::StrCat("link set rail", rail, "a down"));
    REQUIRE(await([&] { return !railway.Peer().rails(rail).up(); }));
    REQUIRE(await([&, before = rounds.load()] { return rounds > before; }));
    Ip(absl::StrCat("link set rail", rail, "a up"));
    REQUIRE(await([&] { return railway.Peer().rails(rail).up(); }));
    REQUIRE(await([&, before = railway.Carried(rail)] { return railway.Carried(rail) > before; }));
  }
  done = true;
  CHECK_OK(traffic.get());
}

const std::array<std::array<std::string, 3>, 2> kLoopbackCards = {
    {{"127.0.0.1", "127.0.1.1", "127.0.2.1"}, {"127.0.0.2", "127.0.1.2", "127.0.2.2"}}};

TEST_CASE("A large transfer is striped over the rails that the planes allow") {
  Wiring wiring{"TCP", kLoopbackCards};
  const bool both = GENERATE(true, false);
  if (!both) wiring.planes = R"({"plane_id": 0, "devices": [0]})";
  Railway railway(wiring);
  REQUIRE_OK(railway.Link());
  REQUIRE(railway.Peer().rails_size() == (both ? 2 : 1));
  REQUIRE(Eventually([&] { return railway.Peer().rails(both ? 1 : 0).up(); }));
  REQUIRE_OK(railway.Move(0));
  REQUIRE_OK(railway.Move(1));
  const v1::PeerInfo peer = railway.Peer();
  for (const v1::RailInfo& rail : peer.rails()) {
    CHECK(rail.remote_ip() == (&rail == &peer.rails(0) ? "127.0.1.2" : "127.0.2.2"));
    CHECK(rail.bytes_received() > 0);
    CHECK(rail.bytes_sent() > 0);
  }
}

TEST_CASE(
    "Where RoCE cannot be used a link gets TCP and status says why, unless that is forbidden") {
  const Wiring wiring{"RDMA", kLoopbackCards};
  SECTION("by default") {
    Railway railway(wiring);
    REQUIRE_OK(railway.Link());
    CHECK_OK(railway.Move(0));
    CHECK(railway.Peer().transport() == "tcp");
    CHECK_THAT(railway.Peer().fallback(), Contains("node 0: "));
  }
  SECTION("strict") {
    Railway railway(wiring, [](int) {}, {"--strict-roce"});
    CHECK_THAT(railway.Link().ToString(), Contains("--strict-roce") && Contains("node 0: "));
  }
}

TEST_CASE("Tcp rails that flap lose no transfer and no byte") {
  const std::array namespaces = {NetworkNamespace::Create(), NetworkNamespace::Create()};
  if (!namespaces[0]) SKIP_TEST("making network namespaces needs root");
  const auto enter = [&](int node) { namespaces[node]->Enter(); };
  enter(0);

  const std::array<std::array<std::string, 3>, 2> addresses = {
      {{"203.0.113.1", "192.0.2.1", "198.51.100.1"}, {"203.0.113.2", "192.0.2.2", "198.51.100.2"}}};
  const std::array<std::string, 3> cables = {"control", "rail0", "rail1"};
  for (const std::string& cable : cables) {
    Ip(absl::Substitute("link add $0a type veth peer name $0b netns $1", cable,
                        namespaces[1]->path()));
  }
  for (const int node : {1, 0}) {
    enter(node);
    for (size_t i = 0; i < cables.size(); ++i) {
      const std::string device = cables[i] + (node == 0 ? "a" : "b");
      Ip(absl::StrCat("address add ", addresses[node][i], "/24 dev ", device));
      Ip(absl::StrCat("link set ", device, " up"));
    }
  }
  Railway railway({"TCP", addresses}, enter);
  Flap(railway, "tcp");
}

TEST_CASE("RoCE rails that flap lose no transfer and no byte") {
  if (!std::filesystem::exists("/sys/class/infiniband/rxe1b")) {
    SKIP_TEST("RoCE rails are tested in the guest, which has Soft-RoCE");
  }
  // Unlike a cable, a bare veth tells the sender of each packet that its closing peer drops.
  // Soft-RoCE then sends it again at once, in a loop that keeps the kernel from ending the close.
  // A queue in front hides those drops.
  for (const char* device : {"rail0a", "rail0b", "rail1a", "rail1b"}) {
    REQUIRE(Run({"/sbin/tc", "qdisc", "replace", "dev", device, "root", "pfifo"}).exit_code == 0);
  }
  Railway railway(
      {"RDMA",
       {{{"127.0.0.1", "192.0.2.1", "198.51.100.1"}, {"127.0.0.2", "192.0.2.2", "198.51.100.2"}}}});
  Flap(railway, "roce");
}

}  // namespace
}  // namespace npulink::test
