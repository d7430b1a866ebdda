// The cluster description: what numa_config.json says, as a typed model with its defaults filled in
// and its references resolved.

#ifndef NPULINK_CONFIG_CLUSTER_H_
#define NPULINK_CONFIG_CLUSTER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "config/address.h"

namespace npulink::config {

inline constexpr uint16_t kDefaultControlPort = 2509;

// Both count from 1, in characters. It takes no part in comparisons: a file saved another way gives
// an equal model.
struct Position {
  bool operator==(const Position& /*other*/) const { return true; }

  uint32_t line = 0;
  uint32_t column = 0;
};

// An `ipaddr`. Real files hold placeholders, which are an error only when the address is needed.
struct Address {
  bool operator==(const Address&) const = default;

  // Empty for a placeholder or a bare network segment, if the field is absent, and for a host name
  // until a Resolver has seen it.
  std::optional<IpAddress> ip;
  // As written, unless it is a plain address or absent.
  std::string text;
  Position position;
};

struct PortRange {
  bool operator==(const PortRange&) const = default;

  // Inclusive.
  uint16_t first = 0;
  uint16_t last = 0;
};

enum class Medium : uint8_t { kHccs, kPcie, kRoce, kTcp };

struct Rate {
  bool operator==(const Rate&) const = default;

  Medium medium{};
  std::optional<uint64_t> bits_per_second;
};

enum class Resource : uint8_t { kUnknown, kX86, kAarch, kAscend };

struct ItemType {
  bool operator==(const ItemType&) const = default;

  std::string name;
  Resource resource = Resource::kAscend;
  std::optional<uint64_t> memory_bytes;
  // Empty, and 0, if unknown.
  std::string core_kind;
  uint32_t cores = 0;
  std::optional<Rate> die_link;
  // Their device ids; empty for one die.
  std::vector<int> dies;
};

struct LinkGroup {
  bool operator==(const LinkGroup&) const = default;

  Rate rate;
  // Item ids, the lower first. Sorted, without repeats. Some may be on no node.
  std::vector<std::pair<int, int>> pairs;
};

struct NodeType {
  bool operator==(const NodeType&) const = default;

  std::string name;
  Resource resource = Resource::kUnknown;
  bool has_hccs = true;
  bool has_pcie = true;
  bool has_roce = true;
  bool uniform_memory_access = false;
  std::optional<Rate> host_to_device;
  std::vector<LinkGroup> links;
  // Into Description::item_types.
  std::optional<size_t> item_type;
};

struct Item {
  bool operator==(const Item&) const = default;

  int item_id = 0;
  int device_id = 0;
  Address address;
};

struct Node {
  bool operator==(const Node&) const = default;

  const Item* FindItem(int item_id) const;
  // Where its daemon takes calls, if the file gives a usable address.
  std::optional<HostPort> control() const;
  // These are the host NICs', the items' and its own, in that order and without repeats.
  std::vector<IpAddress> Addresses() const;
  // As given, or else the default for this process's user.
  std::string DeployResPath() const;

  int node_id = 0;
  // Into Description::clusters and Description::node_types.
  size_t cluster = 0;
  std::optional<size_t> type;
  std::string type_name;
  Address address;
  uint16_t port = kDefaultControlPort;
  bool is_local = false;
  // Sorted, disjoint and never empty.
  std::vector<PortRange> data_ports = {{16666, 32767}};
  // It has no fixed unit, so it is only shown.
  std::optional<uint64_t> memory;
  std::string deploy_res_path;
  // Never loaded.
  std::string auth_lib_path;
  // By item id.
  std::vector<Item> items;
  // The nth forms a rail with the nth of another node.
  std::vector<Address> host_nics;
};

struct Plane {
  bool operator==(const Plane&) const = default;

  int plane_id = 0;
  // Sorted, without repeats. Some may be on no node.
  std::vector<int> items;
};

struct Cluster {
  bool operator==(const Cluster&) const = default;

  // kRoce or kTcp.
  Rate protocol{Medium::kRoce};
  // By plane id.
  std::vector<Plane> planes;
};

struct Description {
  bool operator==(const Description&) const = default;

  // One node with eight devices and no address.
  static Description BuiltIn();

  const Node* FindNode(int node_id) const;
  // The defaults if it has none.
  const NodeType& TypeOf(const Node& node) const;
  const ItemType& ItemTypeOf(const Node& node) const;
  bool AsksForRoce(const Node& node) const;

  // The first that fits: `node_id`, the node marked is_local, the only node, the one node with an
  // address of this host. The error lists the candidates and says how to choose.
  absl::StatusOr<const Node*> ChooseLocalNode(std::optional<int> node_id) const;

  std::vector<Cluster> clusters;
  // Of all clusters, by node id.
  std::vector<Node> nodes;
  std::vector<NodeType> node_types;
  std::vector<ItemType> item_types;
};

}  // namespace npulink::config

#endif  // NPULINK_CONFIG_CLUSTER_H_
