#include "config/cluster.h"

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
    if (node.control) absl::StrAppend(&list, " (", node.control->ToString(), ")");
  }
  return list;
}

}  // namespace

Description Description::BuiltIn() {
  Node node{.is_local = true};
  for (int id = 0; id < kBuiltInDevices; ++id) {
    node.items.push_back({.item_id = id, .device_id = id});
  }
  return {.nodes = {node}};
}

const Node* Description::FindNode(int node_id) const {
  for (const Node& node : nodes) {
    if (node.node_id == node_id) return &node;
  }
  return nullptr;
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
    if (node->control && node->control->ip.IsOnThisHost()) here.push_back(node);
  }
  if (here.size() == 1) return here.front();
  return absl::InvalidArgumentError(
      absl::StrCat(here.empty() ? "no node has" : "several nodes have",
                   " an address of this host; choose among ", ListNodes(here.empty() ? all : here),
                   " with --node-id, or mark one is_local"));
}

}  // namespace npulink::config
