#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "config/fields.h"
#include "config/json.h"
#include "config/rank_table.h"
#include "config/report.h"
#include "config/text.h"
#include "proto/base/text.h"

namespace npulink::config {
namespace {

constexpr auto kRankTableKeys = std::to_array<Key>({{"status"},
                                                    {"version"},
                                                    {"server_count"},
                                                    {"server_list"},
                                                    {"super_pod_list"},
                                                    {"prefill_device_list"},
                                                    {"decode_device_list"}});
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
// In vllm-ascend's form, each device names its own server.
constexpr auto kRoleDeviceKeys = std::to_array<Key>({{"server_id"},
                                                     {"host_ip"},
                                                     {"server_ip"},
                                                     {"container_ip"},
                                                     {"device_id"},
                                                     {"device_ip"},
                                                     {"cluster_id"},
                                                     {"rank_id"},
                                                     {"super_pod_id"},
                                                     {"super_device_id"}});
constexpr auto kPodKeys = std::to_array<Key>({{"super_pod_id"}, {"server_list"}});
constexpr auto kPodServerKeys = std::to_array<Key>({{"server_id"}});

class RankTableReader {
 public:
  RankTableReader(Report& report, RankTableUse use)
      : report_(report), whole_(use == RankTableUse::kWholeCluster) {}

  std::vector<RankedServer> Read(const JsonValue& root) {
    const Fields top(report_, root, kRankTableKeys);
    CheckVersionAndStatus(top);
    if (report_.failed()) return {};
    if (top.Optional("server_list") == nullptr && (top.Optional("prefill_device_list") != nullptr ||
                                                   top.Optional("decode_device_list") != nullptr)) {
      ReadRoleLists(top);
    } else {
      ReadServerList(top);
    }
    return std::move(servers_);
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
    if (text && !text->empty() && !absl::EqualsIgnoreCase(*text, "completed")) {
      report_.Error(*status, "the status is ", base::Quote(*text),
                    "; only a completed table is usable");
    }
  }

  void ReadServerList(const Fields& top) {
    const JsonValue* const list = top.Required("server_list");
    for (const JsonValue* object : ReadObjects(report_, list)) {
      const Fields server(report_, *object, kServerKeys);
      const std::string id = ReadServerId(server);
      if (whole_ && !id.empty() && places_.contains(id)) {
        report_.Error(*server.Optional("server_id"), "server_id ", base::Quote(id),
                      " is used twice");
      }
      const size_t place = AddServer(server, id);
      for (const JsonValue* entry : ReadObjects(report_, server.Required("device"))) {
        const Fields device(report_, *entry, kRankKeys);
        const JsonValue* const rank_value = device.Required("rank_id");
        const std::optional<int> rank = ReadId(report_, rank_value, Quoted::kUsual);
        if (rank && !ranks_.emplace(*rank, rank_value).second) {
          report_.Error(*rank_value, "rank_id ", *rank, " is used twice");
        }
        AddDevice(place, device, rank.value_or(0));
      }
      std::ranges::stable_sort(servers_[place].devices, {}, &RankedServer::Device::rank);
    }
    if (list == nullptr || !whole_) return;
    if (list->is_array() && list->empty()) report_.Error(*list, "server_list is empty");
    const JsonValue* const count = top.Optional("server_count");
    const std::optional<int> claimed = ReadId(report_, count, Quoted::kUsual);
    if (claimed && *claimed != std::ssize(servers_)) {
      report_.Error(*count, "server_count is ", *claimed, ", but server_list has ",
                    servers_.size());
    }
    // A device that could not be read would leave a false gap.
    if (!report_.failed()) CheckRanksHaveNoGap();
    for (const JsonValue* pod : ReadObjects(report_, top.Optional("super_pod_list")))
      CheckPod(*pod);
  }

  // Its server_count is that of the machines asked, which may have given no device.
  void ReadRoleLists(const Fields& top) {
    int rank = 0;
    for (const char* key : {"prefill_device_list", "decode_device_list"}) {
      for (const JsonValue* entry : ReadObjects(report_, top.Optional(key))) {
        const Fields device(report_, *entry, kRoleDeviceKeys);
        const std::string id = ReadServerId(device);
        const auto known = places_.find(id);
        AddDevice(known == places_.end() ? AddServer(device, id) : known->second, device, rank++);
      }
    }
    if (rank == 0) report_.Error(top.object(), "the table lists no device");
  }

  std::string ReadServerId(const Fields& fields) {
    const JsonValue* const value = fields.Required("server_id");
    const std::optional<absl::string_view> id =
        value != nullptr && value->type() == JsonValue::Type::kNumber ? value->text()
                                                                      : ReadString(report_, value);
    if (id && id->empty()) report_.Error(*value, "server_id is empty");
    return std::string(id.value_or(""));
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

  size_t AddServer(const Fields& server, const std::string& id) {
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
        address.text = id;
        report_.Warn(*source, "no host_ip; the node's ipaddr is ", base::Quote(id),
                     ", so replace it");
      }
    }
    if (whole_ && address.ip && !hosts_.insert(*address.ip).second) {
      report_.Error(*source, "an earlier server has the address ", address.ip->ToString(),
                    " too; give each its own host_ip");
    }
    servers_.push_back({id, std::move(address)});
    return places_[id] = servers_.size() - 1;
  }

  void AddDevice(size_t server, const Fields& device, int rank) {
    const JsonValue* const physical = device.Required("device_id");
    const std::optional<int> id = ReadId(report_, physical, Quoted::kUsual);
    if (whole_ && id && !devices_.emplace(server, *id).second) {
      report_.Error(*physical, "device_id ", *id, " is used twice in this server");
    }
    servers_[server].devices.push_back(
        {rank, id.value_or(0), ReadIp(device.Optional("device_ip"))});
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
      const std::string id = ReadServerId(Fields(report_, *member, kPodServerKeys));
      if (!id.empty() && !places_.contains(id))
        report_.Error(*member, "no server has the server_id ", base::Quote(id));
    }
  }

  Report& report_;
  const bool whole_;
  std::vector<RankedServer> servers_;
  std::map<std::string, size_t> places_;
  std::set<IpAddress> hosts_;
  // These are a server's place and a device's id.
  std::set<std::pair<size_t, int>> devices_;
  std::map<int, const JsonValue*> ranks_;
};

}  // namespace

Reading<std::vector<RankedServer>> ParseRankTable(absl::string_view bytes, const std::string& file,
                                                  RankTableUse use) {
  Report report(bytes, file);
  const std::optional<JsonTree> tree = JsonTree::Parse(report);
  if (!tree || ReadObject(report, &tree->root()) == nullptr)
    return report.Refuse<std::vector<RankedServer>>();
  return report.Finish(RankTableReader(report, use).Read(tree->root()));
}

std::vector<Node> NodesOf(const std::vector<RankedServer>& servers) {
  std::vector<Node> nodes;
  for (const RankedServer& server : servers) {
    Node node{.node_id = static_cast<int>(nodes.size()), .address = server.address};
    for (const RankedServer::Device& device : server.devices) {
      node.items.push_back({.item_id = static_cast<int>(node.items.size()),
                            .device_id = device.id,
                            .address = device.address});
    }
    nodes.push_back(std::move(node));
  }
  return nodes;
}

}  // namespace npulink::config
