// What the cluster description means for this daemon: who serves an address, and by which route.

#ifndef NPULINK_DAEMON_PEER_TOPOLOGY_H_
#define NPULINK_DAEMON_PEER_TOPOLOGY_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "config/cluster.h"
#include "config/route.h"

namespace npulink::daemon {

class Topology {
 public:
  // The description must have the node.
  Topology(config::Description description, int local_node_id);

  const config::Node& local() const { return *description_.FindNode(local_node_id_); }
  // Empty if the daemon listens on no network address.
  std::string local_address() const;
  bool prefers_rdma() const { return description_.protocol == config::Protocol::kRdma; }

  // The control address of the daemon that serves `ip`; none if it is this one.
  absl::StatusOr<std::optional<config::HostPort>> Locate(const config::IpAddress& ip) const;

  // Whether the description has another node with that id and control address.
  bool Knows(int node_id, const std::string& address) const;

  config::Route RouteTo(int local_device, config::ItemRef remote) const;

 private:
  config::Description description_;
  int local_node_id_;
  // Node and device addresses.
  std::map<config::IpAddress, std::vector<int>> nodes_by_address_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_PEER_TOPOLOGY_H_
