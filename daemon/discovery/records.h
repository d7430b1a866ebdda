// What daemons keep in etcd. docs/discovery.md has the keys and their format, which are stable.

#ifndef NPULINK_DAEMON_DISCOVERY_RECORDS_H_
#define NPULINK_DAEMON_DISCOVERY_RECORDS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "config/cluster.h"
#include "daemon/discovery/etcd_client.h"
#include "daemon/endpoint/directory.h"

namespace npulink::daemon {

inline constexpr size_t kMaxNodeRecordBytes = 64 << 10;

struct NodeRecord {
  // The text is a numa_config.json of that one node. An error says where it is at fault.
  static absl::StatusOr<NodeRecord> Read(absl::string_view text, int node_id);
  // Only what other daemons need of the node.
  static std::string Write(const config::Description& description, const config::Node& node);

  bool operator==(const NodeRecord&) const = default;

  // It has a control address.
  config::Node node;
  // This says whether it has RoCE and asks for it.
  bool roce = false;
};

// This is what has become of one key.
struct Record {
  enum class Kind : uint8_t { kNode, kEndpoint };

  // None for a key of a kind that this release does not know.
  static std::optional<Record> Read(const std::string& prefix, const EtcdEntry& entry);

  std::string key;
  Kind kind = Kind::kNode;
  bool deleted = false;
  // This says why the key or its value cannot be used.
  absl::Status fault;
  // For a node, this has only the node's id, which is -1 if the key is at fault.
  Listing listing;
  // A record has one of these, unless it is deleted or at fault.
  NodeRecord node;
  uint64_t cluster_id = 0;
};

std::string NodeKey(const std::string& prefix, int node_id);
// The result is what the keys of all endpoints of the node begin with.
std::string EndpointKeys(const std::string& prefix, int node_id);
std::string EndpointKey(const std::string& prefix, const Listing& listing);

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_DISCOVERY_RECORDS_H_
