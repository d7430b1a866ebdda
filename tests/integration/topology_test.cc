// The daemon obeys its cluster description, and reloads it.

#include <sys/socket.h>

#include <csignal>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "npulink/v1/operator.pb.h"
#include "tests/integration/native_pair.h"
#include "tests/support/child.h"

namespace npulink::test {
namespace {

using Catch::Matchers::Contains;

// Nodes on loopback with devices 0 to 3, which are physically 10 to 13. 0 and 1 are an HCCS pair.
class Site {
 public:
  struct Layout {
    int nodes = 3;
    std::string planes =
        R"({"plane_id": 7, "devices": [0, 1]}, {"plane_id": 8, "devices": [2, 3]})";
    std::string memory = "[HBM:8MB]";
    std::string protocol = "TCP";
    // For node 0.
    std::string more;
  };

  Site() {
    for (int node = 0; node < 3; ++node) ports_.emplace_back(Cluster::Ip(node));
  }

  void Write(const Layout& layout) {
    std::vector<std::string> nodes(layout.nodes);
    for (int node = 0; node < layout.nodes; ++node) {
      nodes[node] = absl::Substitute(
          R"({"node_id": $0, "node_type": "box", "ipaddr": "$1", "port": $2, $3 "item_list": [
              {"item_id": 0, "device_id": 10}, {"item_id": 1, "device_id": 11},
              {"item_id": 2, "device_id": 12}, {"item_id": 3, "device_id": 13}]})",
          node, Cluster::Ip(node), ports_[node].port(), node == 0 ? layout.more : "");
    }
    WriteText(absl::Substitute(
        R"({"cluster": [{"cluster_nodes": [$0],
                         "nodes_topology": {"type": "star", "protocol": "$3", "topos": [$1]}}],
            "node_def": [{"node_type": "box", "item_type": "card",
                          "item_topology": [{"links_mode": "HCCS", "links": [[0, 1]]}]}],
            "item_def": [{"item_type": "card", "memory": "$2"}]})",
        absl::StrJoin(nodes, ","), layout.planes, layout.memory, layout.protocol));
  }
  void WriteText(const std::string& text) { path_ = folder_.Write("numa_config.json", text); }

  std::vector<std::string> Flags(int node) const {
    return {"--config", path_, "--node-id", absl::StrCat(node)};
  }

 private:
  TempDir folder_;
  std::vector<ReservedPort> ports_;
  std::string path_;
};

// Returns what the daemon logs about it.
std::string Reload(const Daemon& daemon) {
  const size_t before = daemon.Log().size();
  REQUIRE(kill(daemon.pid(), SIGHUP) == 0);
  REQUIRE(Eventually([&] { return daemon.Log().find("reloaded", before) != std::string::npos; }));
  return daemon.Log().substr(before);
}

struct Server : Party {
  Server(const Daemon& daemon, int node, int device)
      : Party(daemon,
              {.device = device, .cluster_id = IdOf(node, device), .name = NameOf(node, device)}),
        target{IdOf(node, device), NameOf(node, device)} {
    contents.Scramble(target.cluster_id);
  }

  static uint64_t IdOf(int node, int device) { return 100 + 10 * node + device; }
  static std::string NameOf(int node, int device) {
    return absl::StrCat(Cluster::Ip(node), ":", 26000 + device);
  }

  absl::Status LinkFrom(Party& client) const {
    return client.endpoint->Link({target}, kPatience).at(0);
  }
  bool Serves(Party& client) const {
    const Buffer copy(client, Memory::kPrivate, kBytes);
    REQUIRE_OK(client.endpoint->Pull(target.cluster_id, Only(contents.All()), Only(copy.All()),
                                     kPatience));
    return copy.Holds(contents.Contents());
  }

  static constexpr size_t kBytes = 1000;
  LinkTarget target;
  Buffer contents{*this, Memory::kPrivate, kBytes};
};

TEST_CASE("Links follow the planes, and a reload changes them without disturbing live ones") {
  Site site;
  site.Write({});
  const Daemon zero(site.Flags(0));
  const Daemon one(site.Flags(1));
  const Daemon two(site.Flags(2));
  Party client(zero, {.device = 0, .cluster_id = 1});
  const Server same_plane(one, 1, 1);
  const Server other_plane(two, 2, 2);

  REQUIRE_OK(same_plane.LinkFrom(client));
  CHECK(same_plane.Serves(client));
  const absl::Status refusal = other_plane.LinkFrom(client);
  CHECK_THAT(refusal.ToString(), Contains("plane 7") && Contains("plane 8") && Contains("2:0"));
  CHECK(two.Links().links_size() == 0);

  const ChannelOptions key{.key = "key", .remote_ip = Cluster::Ip(2), .dials = true};
  const auto channel = Unwrap(client.endpoint->OpenChannels({key}, kPatience));
  Unwrap(
      other_plane.endpoint->OpenChannels({{.key = "key", .remote_ip = Cluster::Ip(0)}}, kPatience));
  CHECK(Unwrap(client.session.AwaitChannels(channel, kPatience)).at(0) == ChannelStatus::kFailed);

  // Now device 0 is with 2, and no longer with 1. Each daemon obeys its own copy.
  site.Write(
      {.planes = R"({"plane_id": 7, "devices": [0, 2]}, {"plane_id": 8, "devices": [1, 3]})"});
  Reload(two);
  CHECK_THAT(other_plane.LinkFrom(client).ToString(), Contains("plane 7"));
  Reload(zero);
  Reload(one);
  REQUIRE_OK(other_plane.LinkFrom(client));
  CHECK(other_plane.Serves(client));
  CHECK(same_plane.Serves(client));
}

TEST_CASE("A reload makes a new node reachable, and a bad file changes nothing") {
  Site site;
  site.Write({.nodes = 1});
  const Daemon zero(site.Flags(0));
  site.Write({.nodes = 2});
  const Daemon one(site.Flags(1));
  Party client(zero, {.device = 0, .cluster_id = 1});
  const Server first(one, 1, 0);
  const Server second(one, 1, 1);
  CHECK_FALSE(first.LinkFrom(client).ok());

  CHECK_THAT(Reload(zero), !Contains("not reloaded"));
  REQUIRE_OK(first.LinkFrom(client));

  site.WriteText("{\n  \"cluster\": [,\n");
  CHECK_THAT(Reload(zero), Contains("numa_config.json:2:") && Contains("not reloaded"));
  site.Write({.nodes = 1, .more = R"("data_panel": {"avail_ports": "20000"},)"});
  CHECK_THAT(Reload(zero), Contains("avail_ports") && Contains("restart"));
  REQUIRE_OK(second.LinkFrom(client));
  CHECK(first.Serves(client));
  CHECK(second.Serves(client));
}

TEST_CASE("A link names the route that the description gives") {
  Site site;
  site.Write({.protocol = "RDMA:200Gb"});
  const Daemon zero(site.Flags(0));
  const Daemon one(site.Flags(1));
  const auto [node, device, route] = GENERATE(table<int, int, std::string>(
      {{0, 0, "local/shm"}, {0, 1, "HCCS/shm"}, {0, 2, "PCIE/shm"}, {1, 1, "ROCE/tcp"}}));
  Party client(zero, {.device = 0, .cluster_id = 1});
  const Server server(node == 0 ? zero : one, node, device);
  REQUIRE_OK(server.LinkFrom(client));
  const v1::LinkInfo link = zero.Links().links(0);
  CHECK(link.route() + "/" + link.transport() == route);
  CHECK(zero.Status().fallbacks() == static_cast<uint32_t>(node));
}

TEST_CASE("A device's memory in the description is its limit") {
  Site site;
  site.Write({});
  const Daemon daemon(site.Flags(0));
  const Session session = Unwrap(Session::Attach(daemon.socket()));
  CHECK(session.devices().at(2).physical_id == 12);
  CHECK(session.devices().at(2).total_bytes == 8 << 20);

  REQUIRE_OK(session.Allocate(2, 6 << 20).status());
  CHECK_THAT(session.Allocate(2, 4 << 20).status().ToString(), Contains("device 2 has 2097152"));
  CHECK_OK(session.Allocate(3, 4 << 20).status());

  site.Write({.memory = "[HBM:4MB]"});
  Reload(daemon);
  CHECK(daemon.Status().node().devices(2).free_bytes() == 0);
  site.Write({.memory = "[HBM:16MB]"});
  Reload(daemon);
  CHECK_OK(session.Allocate(2, 4 << 20).status());
}

TEST_CASE("The data port is a free one of avail_ports") {
  const ReservedPort taken(Cluster::Ip(0));
  const ReservedPort free(Cluster::Ip(0));
  REQUIRE(listen(taken.socket(), 1) == 0);
  Site site;
  const auto offer = [&site](const std::string& ports) {
    site.Write({.more = absl::StrCat(R"("data_panel": {"avail_ports": [)", ports, "]},")});
  };

  offer(absl::StrCat(taken.port()));
  std::vector<std::string> command = site.Flags(0);
  const TempDir folder;
  command.insert(command.begin(), {ProgramPath("npulinkd"), "--socket", folder.Path("socket")});
  CHECK_THAT(Run(command).err, Contains("avail_ports"));

  offer(absl::StrCat(taken.port(), ",", free.port()));
  const Daemon daemon(site.Flags(0));
  CHECK(listen(free.socket(), 1) != 0);
}

TEST_CASE("A placeholder address is an error only where it is needed") {
  Site site;
  const auto with_nodes = [](const std::string& nodes) {
    return R"({"cluster": [{"cluster_nodes": [)" + nodes + "]}]}";
  };
  const std::string placeholder = R"({"node_id": 0, "node_type": "box", "port": 2509,
      "ipaddr": "xx.xx.xx.xx", "deploy_res_path": "/models",
      "item_list": [{"item_id": 5, "device_id": 0}]})";
  site.WriteText(with_nodes(placeholder));
  const v1::NodeInfo alone = Daemon(site.Flags(0)).Status().node();
  CHECK(alone.address().empty());
  CHECK(alone.devices(0).id() == 5);
  CHECK(alone.deploy_res_path() == "/models");

  site.WriteText(with_nodes(placeholder + R"(, {"node_id": 1, "node_type": "box", "port": 2509,
      "ipaddr": "127.0.0.2", "item_list": []})"));
  std::vector<std::string> command = site.Flags(0);
  const TempDir folder;
  command.insert(command.begin(), {ProgramPath("npulinkd"), "--socket", folder.Path("socket")});
  const Finished refused = Run(command);
  CHECK(refused.exit_code == 2);
  CHECK_THAT(refused.err, Contains("numa_config.json:2:17: the ipaddr of node 0"));
}

// Prints its devices, uses the first, and waits.
const ChildProgram kDeviceUser("device-user", [](const std::vector<std::string>&) {
  const Session session = *Session::Default();
  for (const DeviceInfo& device : session.devices())
    std::cout << device.id << "=" << device.physical_id << " ";
  const auto endpoint = Endpoint::Open(session, {.device = 0});
  std::cout << session.Allocate(0, 2 << 20).status().message() << "\n";
  return std::cin.get();
});

TEST_CASE("ASCEND_RT_VISIBLE_DEVICES renumbers a client's devices") {
  Site site;
  site.Write({});
  const Daemon daemon(site.Flags(0));
  const auto [setting, seen, used] = GENERATE(table<std::string, std::string, int>({
      {"", "0=10 1=11 2=12 3=13 ", 0},
      {"3, 1", "0=13 1=11 ", 3},
      {"2,9,1", "0=12 ", 2},
      {"1,1,2", "0=11 ", 1},
      {"none", "there is no device 0; ASCEND_RT_VISIBLE_DEVICES leaves none", -1},
  }));
  Environment environment = daemon.ClientEnvironment();
  environment["ASCEND_RT_VISIBLE_DEVICES"] = setting;
  Process client(kDeviceUser.Command(), environment);
  CHECK(client.ReadLine() == seen);

  const v1::GetStatusResponse status = daemon.Status();
  for (const v1::DeviceInfo& device : status.node().devices()) {
    CHECK((device.used_bytes() > 0) == (device.id() == used));
  }
  if (used >= 0) CHECK(status.sessions(0).endpoints(0).device() == used);
}

}  // namespace
}  // namespace npulink::test
