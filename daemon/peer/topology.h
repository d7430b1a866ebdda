// What the cluster description means for this daemon: who serves an address, and by which route.

#ifndef NPULINK_DAEMON_PEER_TOPOLOGY_H_
#define NPULINK_DAEMON_PEER_TOPOLOGY_H_

#include <array>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "config/cluster.h"
#include "config/resolver.h"
#include "config/route.h"

namespace npulink::daemon {

// Gives the items that have no address those of /etc/hccn.conf, if there is one.
void CompleteAddresses(config::Node& node);

class Topology {
 public:
  // The file as it was when it was loaded.
  struct Source {
    // Absolute; empty for the built-in description.
    std::string path;
    uint64_t digest = 0;
    size_t warnings = 0;
    std::string first_warning;
  };

  // Logs the file's warnings and errors. An empty path means the built-in description.
  // With `address`, its node has that address and `node_id`.
  static absl::StatusOr<Topology> Load(const std::string& path, std::optional<int> node_id,
                                       const std::optional<config::HostPort>& address,
                                       config::Resolver& resolver);

  // The description must have the node. `file` is for messages.
  Topology(config::Description description, int local_node_id, std::string file);

  // The same node of the same file, in a description that has further nodes.
  Topology With(config::Description description) const;

  const config::Description& description() const { return description_; }
  const config::Node& local() const { return description_.nodes[local_index_]; }
  const Source& source() const { return source_; }
  void set_source(Source source) { source_ = std::move(source); }
  // This says where the daemon takes calls. A node that is alone in its file needs no usable
  // address.
  const std::optional<config::HostPort>& listen_address() const { return listen_address_; }
  // The node's data ports, without the control port of any daemon that may share its host.
  std::vector<uint16_t> DataPorts() const;

  // These are the node's address, its data ports and its devices, which only a restart can change.
  using FixedParts = std::array<std::string, 3>;
  FixedParts fixed_parts() const;
  // This says whether a running daemon with those could take this description.
  absl::Status CheckSameNode(const FixedParts& running) const;

  // This says whether another daemon than this one serves `ip`, if any does. An error if several
  // do.
  absl::StatusOr<bool> IsRemote(const config::IpAddress& ip) const;
  // The control address of the node that has `ip`.
  absl::StatusOr<config::HostPort> DaemonAt(const config::IpAddress& ip) const;
  // This says why there are no links with a node that the description once had.
  absl::Status Removed(int node_id) const;

  // The ids of the nodes that have the address, as their own or a device's.
  absl::Span<const int> NodesAt(const config::IpAddress& ip) const;

  // The other node with that id and control address, if the description has one.
  const config::Node* FindPeer(int node_id, const std::string& address) const;

  bool PrefersRoce(const config::Node& peer) const;

  // An error says why the description allows no channel between the two.
  absl::StatusOr<config::Route> RouteTo(int local_device, config::ItemRef remote) const;

 private:
  absl::Status NoAddress(const config::Node& node) const;
  absl::Status CheckOwnName() const;

  config::Description description_;
  size_t local_index_;
  std::string file_;
  Source source_;
  std::optional<config::HostPort> listen_address_;
  // Node and device addresses.
  std::map<config::IpAddress, std::vector<int>> nodes_by_address_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_PEER_TOPOLOGY_H_
