#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "config/fields.h"
#include "config/rank_table.h"
#include "proto/base/text.h"

namespace npulink::config {
namespace {

constexpr auto kRankTableKeys = std::to_array<Key>(
    {{"status"}, {"version"}, {"server_count"}, {"server_list"}, {"super_pod_list"}});
constexpr auto kServerKeys = std::to_array<Key>(
    {{"server_id"}, {"host_ip"}, {"server_ip"}, {"container_ip"}, {"host_nic_ip"}, {"device"}});
constexpr auto kRankKeys = std::to_array<Key>({{"device_id"},
                                               {"device_ip"},
                                               {"rank_id"},
                                               {"device_port"},
                                               {"host_port"},
                                               {"super_device_id"},
                                               {"backup_device_ip"},
                                               {"backup_device_port"}});
constexpr auto kPodKeys = std::to_array<Key>({{"super_pod_id"}, {"server_list"}});
constexpr auto kPodServerKeys = std::to_array<Key>({{"server_id"}});

class RankTableReader {
 public:
  explicit RankTableReader(Report& report) : report_(report) {}

  std::vector<Node> Read(const JsonValue& root) {
    const Fields top(report_, root, kRankTableKeys);
    CheckVersionAndStatus(top);
    if (report_.failed()) return {};

    const JsonValue* const list = top.Required("server_list");
    std::vector<Node> nodes;
    for (const JsonValue* server : ReadObjects(report_, list)) {
      nodes.push_back(ReadServer(*server, static_cast<int>(nodes.size())));
    }
    if (list == nullptr) return {};
    if (list->is_array() && list->empty()) report_.Error(*list, "server_list is empty");
    const JsonValue* const count = top.Optional("server_count");
    const std::optional<int> claimed = ReadId(report_, count, Quoted::kUsual);
    if (claimed && *claimed != std::ssize(nodes)) {
      report_.Error(*count, "server_count is ", *claimed, ", but server_list has ", nodes.size());
    }
    // A device that could not be read would leave a false gap.
    if (!report_.failed()) CheckRanksHaveNoGap();
    for (const JsonValue* pod : ReadObjects(report_, top.Optional("super_pod_list")))
      CheckPod(*pod);
    return nodes;
  }

 private:
  void CheckVersionAndStatus(const Fields& top) {
    if (const JsonValue* version = top.Required("version")) {
      const absl::string_view text = Trim(version->text());
      if (text != "1.0" && text != "1.2") {
        report_.Error(*version, "the version must be 1.0 or 1.2, not ", version->Describe());
      }
    }
    const JsonValue* const status = top.Expected("status", "taking the table as completed");
    const std::optional<absl::string_view> text = ReadString(report_, status);
    if (text && !absl::EqualsIgnoreCase(*text, "completed")) {
      report_.Error(*status, "the status is ", base::Quote(*text),
                    "; only a completed table is usable");
    }
  }

  Address ReadIp(const JsonValue* value) {
    const absl::string_view text = ReadString(report_, value).value_or("");
    Address address{.ip = IpAddress::Parse(text)};
    if (!address.ip && !text.empty()) {
      report_.Warn(*value, base::Quote(text), " is not an IP address");
      address.text = std::string(text);
    }
    return address;
  }

  Address ReadServerAddress(const Fields& server, absl::string_view id) {
    Address address;
    const JsonValue* source = &server.object();
    for (const char* key : {"host_ip", "server_ip", "container_ip"}) {
      if (address.ip || !address.text.empty()) break;
      address = ReadIp(server.Optional(key));
      if (address.ip) source = server.Optional(key);
    }
    if (!address.ip && address.text.empty()) {
      address.ip = IpAddress::Parse(id);
      if (!address.ip) {
        address.text = std::string(id);
        report_.Warn(*source, "no host_ip; the node's ipaddr is ", base::Quote(id),
                     ", so replace it");
      }
    }
    if (address.ip && !hosts_.insert(*address.ip).second) {
      report_.Error(*source, "an earlier server has the address ", address.ip->ToString(),
                    " too; give each its own host_ip");
    }
    return address;
  }

  Node ReadServer(const JsonValue& object, int node_id) {
    const Fields server(report_, object, kServerKeys);
    const JsonValue* const id_value = server.Required("server_id");
    const std::optional<absl::string_view> id = ReadString(report_, id_value);
    if (id && id->empty()) {
      report_.Error(*id_value, "server_id is empty");
    } else if (id && !server_ids_.insert(*id).second) {
      report_.Error(*id_value, "server_id ", base::Quote(*id), " is used twice");
    }
    Node node{.node_id = node_id, .address = ReadServerAddress(server, id.value_or(""))};

    std::map<int, Item> by_rank;
    std::set<int> device_ids;
    for (const JsonValue* entry : ReadObjects(report_, server.Required("device"))) {
      const Fields device(report_, *entry, kRankKeys);
      const JsonValue* const physical = device.Required("device_id");
      const std::optional<int> device_id = ReadId(report_, physical, Quoted::kUsual);
      if (device_id && !device_ids.insert(*device_id).second) {
        report_.Error(*physical, "device_id ", *device_id, " is used twice in this server");
      }
      const JsonValue* const rank_value = device.Required("rank_id");
      const std::optional<int> rank = ReadId(report_, rank_value, Quoted::kUsual);
      if (rank && !ranks_.emplace(*rank, rank_value).second) {
        report_.Error(*rank_value, "rank_id ", *rank, " is used twice");
      }
      by_rank[rank.value_or(0)] = {.device_id = device_id.value_or(0),
                                   .address = ReadIp(device.Optional("device_ip"))};
    }
    for (auto& [rank, item] : by_rank) {
      item.item_id = static_cast<int>(node.items.size());
      node.items.push_back(std::move(item));
    }
    return node;
  }

  void CheckRanksHaveNoGap() {
    int64_t next = 0;
    for (const auto& [rank, value] : ranks_) {
      if (rank != next) report_.Error(*value, "rank_id ", next, " is missing before ", rank);
      next = int64_t{rank} + 1;
    }
  }

  void CheckPod(const JsonValue& object) {
    const Fields pod(report_, object, kPodKeys);
    for (const JsonValue* member : ReadObjects(report_, pod.Required("server_list"))) {
      const JsonValue* const value = Fields(report_, *member, kPodServerKeys).Required("server_id");
      const std::optional<absl::string_view> id = ReadString(report_, value);
      if (id && !server_ids_.contains(*id)) {
        report_.Error(*value, "no server has the server_id ", base::Quote(*id));
      }
    }
  }

  Report& report_;
  std::set<absl::string_view> server_ids_;
  std::set<IpAddress> hosts_;
  std::map<int, const JsonValue*> ranks_;
};

}  // namespace

Reading<std::vector<Node>> ParseRankTable(absl::string_view bytes, const std::string& file) {
  Report report(bytes, file);
  const std::optional<JsonTree> tree = JsonTree::Parse(report);
  if (!tree || ReadObject(report, &tree->root()) == nullptr) {
    return report.Refuse<std::vector<Node>>();
  }
  return report.Finish(RankTableReader(report).Read(tree->root()));
}

}  // namespace npulink::config
