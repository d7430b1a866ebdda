#include "config/cluster.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <set>

#include "absl/strings/str_cat.h"

namespace npulink::config {
namespace {

constexpr int kBuiltInDevices = 8;

std::string ListNodes(const std::vector<const Node*>& nodes) {
  constexpr size_t kMaxListed = 16;
  std::string list;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (i == kMaxListed) return absl::StrCat(list, " and ", nodes.size() - i, " more");
    const Node& node = *nodes[i];
    absl::StrAppend(&list, i == 0 ? "" : ", ", node.node_id);
    if (node.control()) absl::StrAppend(&list, " (", node.control()->ToString(), ")");
  }
  return list;
}

std::string HomeFolder() {
  if (geteuid() == 0) return "/root";
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing here changes the environment.
  if (const char* home = std::getenv("HOME"); home != nullptr && *home != '\0') return home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> strings{};
  getpwuid_r(geteuid(), &entry, strings.data(), strings.size(), &found);
  return found != nullptr ? found->pw_dir : "";
}

}  // namespace

const Item* Node::FindItem(int item_id) const {
  const auto item = std::ranges::lower_bound(items, item_id, {}, &Item::item_id);
  return item != items.end() && item->item_id == item_id ? &*item : nullptr;
}

std::optional<HostPort> Node::control() const {
  if (!address.ip) return std::nullopt;
  return HostPort{.ip = *address.ip, .port = port};
}

std::vector<IpAddress> Node::Addresses() const {
  std::vector<IpAddress> all;
  std::set<IpAddress> seen;
  const auto add = [&](const Address& one) {
    if (one.ip && seen.insert(*one.ip).second) all.push_back(*one.ip);
  };
  for (const Address& nic : host_nics) add(nic);
  for (const Item& item : items) add(item.address);
  add(address);
  return all;
}

std::string Node::DeployResPath() const {
  return deploy_res_path.empty() ? HomeFolder() + "/runtime/deploy_res" : deploy_res_path;
}

Description Description::BuiltIn() {
  Node node{.is_local = true};
  for (int id = 0; id < kBuiltInDevices; ++id) {
    node.items.push_back({.item_id = id, .device_id = id});
  }
  return {.clusters = {Cluster{}}, .nodes = {node}};
}

const Node* Description::FindNode(int node_id) const {
  const auto node = std::ranges::lower_bound(nodes, node_id, {}, &Node::node_id);
  return node != nodes.end() && node->node_id == node_id ? &*node : nullptr;
}

const NodeType& Description::TypeOf(const Node& node) const {
  static const NodeType& defaults = *new NodeType;
  return node.type ? node_types[*node.type] : defaults;
}

const ItemType& Description::ItemTypeOf(const Node& node) const {
  static const ItemType& defaults = *new ItemType;
  const std::optional<size_t> type = TypeOf(node).item_type;
  return type ? item_types[*type] : defaults;
}

bool Description::AsksForRoce(const Node& node) const {
  return TypeOf(node).has_roce && clusters[node.cluster].protocol.medium == Medium::kRoce;
}

absl::StatusOr<const Node*> Description::ChooseLocalNode(std::optional<int> node_id) const {
  std::vector<const Node*> all;
  all.reserve(nodes.size());
  for (const Node& node : nodes) all.push_back(&node);

  if (node_id) {
    if (const Node* node = FindNode(*node_id)) return node;
    return absl::InvalidArgumentError(
        absl::StrCat("there is no node ", *node_id, "; give --node-id one of ", ListNodes(all)));
  }
  for (const Node* node : all) {
    if (node->is_local || all.size() == 1) return node;
  }

  std::vector<const Node*> here;
  for (const Node* node : all) {
    if (node->address.ip && node->address.ip->IsOnThisHost()) here.push_back(node);
  }
  if (here.size() == 1) return here.front();
  return absl::InvalidArgumentError(
      absl::StrCat(here.empty() ? "no node has" : "several nodes have",
                   " an address of this host; choose among ", ListNodes(here.empty() ? all : here),
                   " with --node-id, or mark one is_local"));
}

}  // namespace npulink::config
