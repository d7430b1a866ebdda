#include "tests/sim/daemon.h"

#include "absl/strings/str_cat.h"
#include "config/reader.h"

namespace npulink::sim {
namespace {

// Two nodes with two rails between them. Nothing ever dials these addresses.
constexpr char kDescription[] = R"({"cluster": [{"cluster_nodes": [
    {"node_id": 0, "node_type": "box", "ipaddr": "203.0.113.1", "port": 2509, "item_list": [
        {"item_id": 0, "device_id": 0, "ipaddr": "192.0.2.1"},
        {"item_id": 1, "device_id": 1, "ipaddr": "198.51.100.1"}]},
    {"node_id": 1, "node_type": "box", "ipaddr": "203.0.113.2", "port": 2509, "item_list": [
        {"item_id": 0, "device_id": 0, "ipaddr": "192.0.2.2"},
        {"item_id": 1, "device_id": 1, "ipaddr": "198.51.100.2"}]}],
  "nodes_topology": {"type": "star", "protocol": "TCP", "topos": [
        {"plane_id": 0, "devices": [0]}, {"plane_id": 1, "devices": [1]}]}}]})";

daemon::Topology TopologyOf(int machine) {
  static const config::Description description =
      config::ParseDescription(kDescription, "simulation").value.value();
  return {description, machine, "simulation"};
}

}  // namespace

std::string IpOf(int machine) { return absl::StrCat("203.0.113.", machine + 1); }

Daemon::Daemon(Network& network, int machine, std::function<bool(uint64_t)> may_return)
    : DataPlane(network.host(machine).control, network.time().Below(UINT64_MAX)),
      network_(network),
      machine_(machine),
      plane_(host().control, *this, TopologyOf(machine),
             {.silence_limit = kSilenceLimit,
              .dial = [this](const config::HostPort&) { return network_.Dial(machine_); },
              .is_awaited = std::move(may_return)}) {
  host().accept = [this](std::shared_ptr<daemon::ControlStream> stream) {
    plane_.peers.Accept(std::move(stream));
  };
}

void Daemon::Disconnect() {
  host().accept = nullptr;
  plane_.peers.Close();
}

Daemon::~Daemon() {
  while (host().io.RunPosted() || host().control.RunPosted()) {
  }
}

absl::StatusOr<Daemon::LaneFactory> Daemon::FactoryOf(const std::string& /*transport*/,
                                                      driver::Executor& /*loop*/) {
  return LaneFactory{kChunkBytes,
                     [this](driver::Lane::Listener& listener, const driver::LaneOptions& options) {
                       return NewLane(network_.NewLane(machine_, listener, options));
                     }};
}

}  // namespace npulink::sim
