// The cluster description: what numa_config.json says, as a typed model.

#ifndef NPULINK_CONFIG_CLUSTER_H_
#define NPULINK_CONFIG_CLUSTER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "config/address.h"

namespace npulink::config {

inline constexpr uint16_t kDefaultControlPort = 2509;

enum class Protocol { kRdma, kTcp };

struct Item {
  int item_id = 0;
  int device_id = 0;
  std::optional<IpAddress> address;
};

struct Node {
  int node_id = 0;
  // Absent only in the built-in description, whose daemon listens on no network address.
  std::optional<HostPort> control;
  bool is_local = false;
  std::vector<Item> items;
};

struct Description {
  // One node with eight devices and no address.
  static Description BuiltIn();
  static absl::StatusOr<Description> Load(const std::string& path);

  const Node* FindNode(int node_id) const;

  // The first that fits: `node_id`, the node marked is_local, the only node, the one node with an
  // address of this host. The error lists the candidates and says how to choose.
  absl::StatusOr<const Node*> ChooseLocalNode(std::optional<int> node_id) const;

  std::vector<Node> nodes;
  Protocol protocol = Protocol::kRdma;
};

}  // namespace npulink::config

#endif  // NPULINK_CONFIG_CLUSTER_H_
