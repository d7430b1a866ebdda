#include "daemon/discovery/roster.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"

namespace npulink::daemon {
namespace {

// This says which node each address stands for.
class AddressOwners {
 public:
  void Add(const config::Node& node) {
    for (const config::IpAddress& ip : node.Addresses()) owners_[ip].insert(node.node_id);
  }
  void Remove(const config::Node& node) {
    for (const config::IpAddress& ip : node.Addresses()) owners_[ip].erase(node.node_id);
  }

  // The result is empty if there is none. Nodes that share an address in the file may go on sharing
  // it.
  std::string ConflictOf(const config::Node& node) const {
    for (const config::IpAddress& ip : node.Addresses()) {
      const auto found = owners_.find(ip);
      if (found == owners_.end() || found->second.empty() || found->second.contains(node.node_id)) {
        continue;
      }
      return absl::StrCat(ip.ToString(), " belongs to node ", *found->second.begin(),
                          "; each node needs addresses of its own");
    }
    return "";
  }

 private:
  std::map<config::IpAddress, std::set<int>> owners_;
};

}  // namespace

absl::StatusOr<bool> Roster::Put(NodeRecord record) {
  const int id = record.node.node_id;
  if (nodes_.size() >= kMaxNodes && !nodes_.contains(id)) {
    return absl::ResourceExhaustedError(absl::StrCat("a daemon learns of ", kMaxNodes, " nodes"));
  }
  Member& member = nodes_[id];
  if (member.record == record) return false;
  if (!std::ranges::is_permutation(member.record.node.Addresses(), record.node.Addresses()))
    member.arrival = ++arrivals_;
  member.record = std::move(record);
  return true;
}

std::vector<int> Roster::ids() const {
  std::vector<int> all;
  all.reserve(nodes_.size());
  for (const auto& [id, member] : nodes_) all.push_back(id);
  return all;
}

Roster::Merged Roster::MergeInto(const config::Description& file, const config::Node& local) const {
  Merged merged{file};
  config::Description& description = merged.description;
  const size_t tcp_type = description.node_types.size();
  description.node_types.push_back({.has_roce = false});
  AddressOwners owners;
  for (const config::Node& node : file.nodes) owners.Add(node);

  std::map<uint64_t, const NodeRecord*> by_arrival;
  for (const auto& [id, member] : nodes_) by_arrival[member.arrival] = &member.record;
  for (const auto& [arrival, record] : by_arrival) {
    config::Node node = record->node;
    if (std::string conflict = owners.ConflictOf(node); !conflict.empty()) {
      merged.conflicts[node.node_id] = std::move(conflict);
      continue;
    }
    const config::Node* const filed = file.FindNode(node.node_id);
    node.cluster = filed != nullptr ? filed->cluster : local.cluster;
    node.type = record->roce ? std::nullopt : std::optional(tcp_type);
    node.is_local = false;
    if (filed != nullptr) owners.Remove(*filed);
    owners.Add(node);
    (filed != nullptr ? description.nodes[filed - file.nodes.data()]
                      : description.nodes.emplace_back()) = std::move(node);
  }
  std::ranges::sort(description.nodes, {}, &config::Node::node_id);
  return merged;
}

}  // namespace npulink::daemon
