#include "daemon/peer/topology.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace npulink::daemon {

Topology::Topology(config::Description description, int local_node_id)
    : description_(std::move(description)), local_node_id_(local_node_id) {
  for (const config::Node& node : description_.nodes) {
    const auto file = [&](const config::IpAddress& ip) {
      std::vector<int>& nodes = nodes_by_address_[ip];
      if (nodes.empty() || nodes.back() != node.node_id) nodes.push_back(node.node_id);
    };
    if (node.control) file(node.control->ip);
    for (const config::Item& item : node.items) {
      if (item.address) file(*item.address);
    }
  }
}

std::string Topology::local_address() const {
  const std::optional<config::HostPort>& control = local().control;
  return control ? control->ToString() : "";
}

absl::StatusOr<std::optional<config::HostPort>> Topology::Locate(
    const config::IpAddress& ip) const {
  const auto found = nodes_by_address_.find(ip);
  if (found == nodes_by_address_.end()) {
    if (ip.is_wildcard() || ip.IsOnThisHost()) return std::nullopt;
    return config::HostPort{ip, config::kDefaultControlPort};
  }
  const std::vector<int>& nodes = found->second;
  if (nodes.size() > 1) {
    return absl::InvalidArgumentError(
        absl::StrCat(ip.ToString(), " belongs to nodes ", absl::StrJoin(nodes, ", "),
                     " of the cluster description; use an address that only one of them has"));
  }
  if (nodes.front() == local_node_id_) return std::nullopt;
  return description_.FindNode(nodes.front())->control;
}

bool Topology::Knows(int node_id, const std::string& address) const {
  const config::Node* node = description_.FindNode(node_id);
  return node_id != local_node_id_ && node != nullptr && node->control &&
         node->control->ToString() == address;
}

config::Route Topology::RouteTo(int local_device, config::ItemRef remote) const {
  return config::RouteBetween(description_, {local_node_id_, local_device}, remote);
}

}  // namespace npulink::daemon
