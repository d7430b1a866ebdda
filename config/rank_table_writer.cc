#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "config/json_output.h"
#include "config/rank_table.h"
#include "config/text.h"
#include "proto/base/text.h"

namespace npulink::config {
namespace {

constexpr size_t kMaxListedCards = 8;

absl::Status CheckCardAddresses(const std::vector<const Node*>& servers, bool needed) {
  std::vector<std::string> faults;
  std::map<IpAddress, std::string> owners;
  for (const Node* node : servers) {
    for (const Item& item : node->items) {
      const std::string name = absl::StrCat("device ", node->node_id, ":", item.item_id);
      const Address& address = item.address;
      if (address.ip) {
        const auto [owner, is_first] = owners.emplace(*address.ip, name);
        if (!is_first) faults.push_back(absl::StrCat(name, " has the ipaddr of ", owner->second));
      } else if (needed && address.text.empty()) {
        faults.push_back(name + " has no ipaddr");
      } else if (needed) {
        faults.push_back(absl::StrCat(name, " has ", base::Quote(address.text), " (line ",
                                      address.position.line, "), which is not an address"));
      }
    }
  }
  if (faults.empty()) return absl::OkStatus();
  if (faults.size() > kMaxListedCards + 1) {
    faults[kMaxListedCards] = absl::StrCat("and ", faults.size() - kMaxListedCards, " more");
    faults.resize(kMaxListedCards + 1);
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "the rank table needs a device_ip of its own for each card\n", absl::StrJoin(faults, "\n")));
}

std::string ServerId(const Node& node) { return absl::StrCat("node_", node.node_id); }

}  // namespace

absl::StatusOr<std::string> WriteRankTable(const Description& description,
                                           RankTableVersion version) {
  std::map<size_t, std::vector<const Node*>> pods;
  for (const Node& node : description.nodes) {
    if (!node.items.empty()) pods[node.cluster].push_back(&node);
  }
  if (pods.empty()) return absl::InvalidArgumentError("no node has a device, so there is no rank");
  std::vector<const Node*> servers;
  for (const auto& [cluster, nodes] : pods)
    servers.insert(servers.end(), nodes.begin(), nodes.end());

  const bool with_pods = version == RankTableVersion::kSuperPods;
  const bool one_pod_without_rdma =
      with_pods && pods.size() == 1 &&
      description.clusters[pods.begin()->first].protocol.medium != Medium::kRoce;
  absl::Status status = CheckCardAddresses(servers, servers.size() > 1 && !one_pod_without_rdma);
  if (!status.ok()) return status;

  JsonOutput json;
  json.Text("status", "completed");
  json.Text("version", with_pods ? "1.2" : "1.0");
  json.Text("server_count", absl::StrCat(servers.size()));
  int rank = 0;
  json.Objects("server_list", servers, [&](const Node* node) {
    json.Text("server_id", ServerId(*node));
    const std::optional<IpAddress>& host = node->address.ip;
    if (host && !host->is_v6()) json.Text("host_ip", host->ToString());
    json.Objects("device", node->items, [&](const Item& item) {
      json.Text("device_id", absl::StrCat(item.device_id));
      if (item.address.ip) json.Text("device_ip", item.address.ip->ToString());
      json.Text("rank_id", absl::StrCat(rank++));
    });
  });
  if (with_pods) {
    int pod_id = 0;
    json.Objects("super_pod_list", pods, [&](const auto& pod) {
      json.Text("super_pod_id", absl::StrCat(pod_id++));
      json.Objects("server_list", pod.second,
                   [&](const Node* node) { json.Text("server_id", ServerId(*node)); });
    });
  }
  return json.Finish();
}

}  // namespace npulink::config
