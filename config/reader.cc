#include "config/reader.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <limits>
#include <map>
#include <set>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "config/definitions.h"
#include "config/fields.h"
#include "config/grammar.h"
#include "config/report.h"
#include "config/schema.h"

namespace npulink::config {
namespace {

// The places where values of one kind are used, to find those used twice.
template <typename Value>
class Uses {
 public:
  void Add(const Value& value, const JsonValue& at) { uses_.emplace_back(value, &at); }

  // Calls `visit(value, again, line of the first use)`, and forgets all uses.
  template <typename Visit>
  void TakeRepeats(Visit visit) {
    // Values lie in their tree in file order. Most files list their ids in order too.
    if (!std::ranges::is_sorted(uses_)) std::ranges::sort(uses_);
    for (size_t first = 0, i = 1; i < uses_.size(); ++i) {
      if (uses_[i].first != uses_[first].first) {
        first = i;
      } else {
        visit(uses_[i].first, *uses_[i].second, uses_[first].second->place().position.line);
      }
    }
    uses_.clear();
  }

 private:
  std::vector<std::pair<Value, const JsonValue*>> uses_;
};

class DescriptionReader {
 public:
  explicit DescriptionReader(Report& report) : report_(report), definitions_(report) {}

  Description Read(const JsonValue& root) {
    if (!root.is_object()) {
      report_.Error(root, "expected an object with the key \"cluster\", not ", root.Describe());
      return {};
    }
    const Fields top(report_, root, schema::kTop);
    std::vector<Fields> clusters;
    for (const JsonValue* entry : ReadNonEmpty(top, "cluster")) {
      clusters.emplace_back(report_, *entry, schema::kCluster);
    }
    const auto definitions = [&](absl::string_view key, TypeNames& names) {
      const size_t errors = report_.errors();
      std::vector<const JsonValue*> entries = schema::Definitions(report_, key, top, clusters);
      if (report_.errors() != errors) names.NoteUnnamed();
      return entries;
    };
    ReadDefinitions(report_, definitions("node_def", definitions_.node_names),
                    definitions("item_def", definitions_.item_names), definitions_);
    for (const Fields& cluster : clusters) ReadCluster(cluster);

    CheckAcrossNodes();
    ResolveNodeTypes();
    description_.node_types = std::move(definitions_.node_types);
    description_.item_types = std::move(definitions_.item_types);
    if (!std::ranges::is_sorted(description_.nodes, {}, &Node::node_id)) {
      std::ranges::sort(description_.nodes, {}, &Node::node_id);
    }
    return std::move(description_);
  }

 private:
  std::vector<const JsonValue*> ReadNonEmpty(const Fields& fields, absl::string_view key) {
    const JsonValue* value = fields.Required(key);
    if (value != nullptr && value->is_array() && value->empty()) {
      report_.Error(*value, "the array is empty; it needs at least one entry");
    }
    return ReadObjects(report_, value);
  }

  void RefuseRepeats(Uses<int>& uses, const char* key, const char* scope) {
    uses.TakeRepeats([&](int id, const JsonValue& again, uint32_t line) {
      report_.Error(again, key, " ", id, " is used twice in ", scope, ", first on line ", line);
    });
  }

  std::optional<int> ReadUniqueId(const JsonValue* value, Uses<int>& uses) {
    const std::optional<int> id = ReadId(report_, value);
    if (id) uses.Add(*id, *value);
    return id;
  }

  // Once for each id.
  void WarnOfAbsentItems(const std::vector<PlacedId>& named, const std::set<int>& present,
                         const char* nodes) {
    std::set<int> warned;
    for (const auto& [id, at] : named) {
      if (present.contains(id) || !warned.insert(id).second) continue;
      report_.Warn(*at, "no ", nodes, " has item ", id, "; it is skipped");
    }
  }

  void ReadCluster(const Fields& fields) {
    Cluster& cluster = description_.clusters.emplace_back();
    std::vector<PlacedId> members;
    if (const JsonValue* topology = ReadObject(report_, fields.Optional("nodes_topology"))) {
      ReadTopology(Fields(report_, *topology, schema::kTopology), cluster, members);
    }
    const std::vector<const JsonValue*> entries = ReadNonEmpty(fields, "cluster_nodes");
    planes_matter_ = !cluster.planes.empty() && entries.size() > 1;
    plane_members_.clear();
    for (const PlacedId& member : members) plane_members_.insert(member.id);

    cluster_items_.clear();
    for (const JsonValue* entry : entries) ReadNode(schema::NodeFields(report_, *entry));
    WarnOfAbsentItems(members, cluster_items_, "node of this cluster");
  }

  void ReadTopology(const Fields& fields, Cluster& cluster, std::vector<PlacedId>& members) {
    const JsonValue* type = fields.Expected("type", "using star");
    if (!absl::EqualsIgnoreCase(ReadString(report_, type).value_or("star"), "star")) {
      report_.Warn(*type, type->Describe(), " is treated as star");
    }

    const JsonValue* protocol = fields.Optional("protocol");
    if (const std::optional<Term> term = ReadTerm(report_, protocol)) {
      const std::optional<Medium> medium = MediumNamed(term->name);
      if (medium == Medium::kRoce || medium == Medium::kTcp) {
        cluster.protocol = RateOf(report_, *protocol, *medium, *term);
      } else {
        report_.Error(*protocol, protocol->Describe(), " is not RDMA or TCP, as in RDMA:200Gb");
      }
    }

    Uses<int> plane_ids;
    for (const JsonValue* entry : ReadObjects(report_, fields.Expected("topos", "no planes"))) {
      const Fields plane(report_, *entry, schema::kPlane);
      const int id = ReadUniqueId(plane.Required("plane_id"), plane_ids).value_or(0);
      std::set<int> items;
      for (const PlacedId& member : ReadIds(report_, plane.Required("devices"))) {
        if (items.insert(member.id).second) members.push_back(member);
      }
      cluster.planes.push_back({id, {items.begin(), items.end()}});
    }
    RefuseRepeats(plane_ids, "plane_id", "this cluster");
    std::ranges::sort(cluster.planes, {}, &Plane::plane_id);
  }

  void ReadNode(const Fields& fields) {
    Node node{.cluster = description_.clusters.size() - 1};
    node.node_id = ReadUniqueId(fields.Required("node_id"), node_ids_).value_or(0);
    const JsonValue* type = fields.Required("node_type");
    const std::optional<absl::string_view> type_name = ReadString(report_, type);
    ReadControl(fields, node);

    const JsonValue* is_local = fields.Optional("is_local");
    node.is_local = ReadBoolean(report_, is_local).value_or(false);
    if (node.is_local) local_marks_.Add(true, *is_local);
    if (const JsonValue* panel = ReadObject(report_, fields.Optional("data_panel"))) {
      std::vector<PortRange> ports =
          ReadPorts(report_, Fields(report_, *panel, schema::kDataPanel).Optional("avail_ports"));
      if (!ports.empty()) node.data_ports = std::move(ports);
    }
    node.memory =
        ReadInteger(report_, fields.Optional("memory"), 0, std::numeric_limits<uint64_t>::max());
    node.deploy_res_path =
        std::string(ReadString(report_, fields.Optional("deploy_res_path")).value_or(""));
    const JsonValue* library = fields.Optional("auth_lib_path");
    if (const std::optional<absl::string_view> path = ReadString(report_, library)) {
      node.auth_lib_path = std::string(*path);
      report_.Warn(*library, "npulink never loads an authentication library");
    }
    ReadItems(fields.Required("item_list"), node);
    ReadHostNics(fields.Optional("host_nic_list"), node);

    // Otherwise the file is refused, and nothing more is to be learnt from the node.
    if (!type_name) return;
    node.type_name = std::string(*type_name);
    type_references_.push_back(type);
    description_.nodes.push_back(std::move(node));
  }

  void ReadControl(const Fields& fields, Node& node) {
    const JsonValue* host = fields.Required("ipaddr");
    if (std::optional<Address> address = ReadAddress(report_, host)) {
      node.address = *std::move(address);
    } else if (host != nullptr && host->is_string()) {
      report_.Error(fields.object(), "the required key \"ipaddr\" is empty");
    }
    const JsonValue* port = fields.Required("port");
    if (const std::optional<uint64_t> number = ReadInteger(report_, port, 1, 65535)) {
      node.port = *number;
      if (node.address.ip) controls_.Add(*node.control(), *std::max(host, port));
    }
  }

  void ReadHostNics(const JsonValue* list, Node& node) {
    std::set<IpAddress> seen;
    for (const JsonValue* entry : ReadObjects(report_, list)) {
      const JsonValue* host = Fields(report_, *entry, schema::kHostNic).Required("ipaddr");
      const Address& address =
          node.host_nics.emplace_back(ReadAddress(report_, host).value_or(Address{}));
      if (address.ip && !seen.insert(*address.ip).second) {
        report_.Error(*host, "this node lists the NIC ", address.ip->ToString(), " twice");
      } else if (host != nullptr && host->is_string() && !address.ip && address.text.empty()) {
        report_.Error(*entry, "the required key \"ipaddr\" is empty");
      }
    }
  }

  void ReadItems(const JsonValue* list, Node& node) {
    const std::vector<const JsonValue*> entries = ReadObjects(report_, list);
    if (!report_.failed()) node.items.reserve(entries.size());
    for (const JsonValue* entry : entries) {
      const Fields fields(report_, *entry, schema::kItem);
      const JsonValue* item_id = fields.Required("item_id");
      const std::optional<int> id = ReadUniqueId(item_id, item_ids_);
      const JsonValue* device_id = fields.Optional("device_id");
      const std::optional<int> device = ReadUniqueId(device_id, device_ids_);
      any_device_id_ |= device_id != nullptr;
      if (device_id == nullptr) without_device_id_.push_back(entry);
      const JsonValue* host = fields.Optional("ipaddr");
      Address address = ReadAddress(report_, host, Holder::kCard).value_or(Address{});
      if (address.ip) card_addresses_.Add(*address.ip, *host);
      if (!id) continue;

      cluster_items_.insert(*id);
      if (planes_matter_ && !plane_members_.contains(*id)) {
        report_.Warn(*item_id, "item ", *id, " is in no plane, so it reaches no other node");
      }
      node.items.push_back({*id, device.value_or(*id), std::move(address)});
    }
    RefuseRepeats(item_ids_, "item_id", "this node");
    RefuseRepeats(device_ids_, "device_id", "this node");
    if (!std::ranges::is_sorted(node.items, {}, &Item::item_id)) {
      std::ranges::sort(node.items, {}, &Item::item_id);
    }
  }

  void CheckAcrossNodes() {
    RefuseRepeats(node_ids_, "node_id", "the file");
    controls_.TakeRepeats([&](const HostPort& control, const JsonValue& again, uint32_t line) {
      report_.Error(
          again, "two nodes have the same ipaddr and port, ", [&] { return control.ToString(); },
          ", first on line ", line);
    });
    local_marks_.TakeRepeats([&](bool, const JsonValue& again, uint32_t line) {
      report_.Error(again, "only one node may have is_local true, and line ", line, " marks one");
    });
    card_addresses_.TakeRepeats([&](const IpAddress& ip, const JsonValue& again, uint32_t line) {
      report_.Warn(
          again, "the card address ", [&] { return ip.ToString(); },
          " is used twice, first on line ", line);
    });

    if (any_device_id_) {
      for (const JsonValue* item : without_device_id_) {
        report_.Error(*item, "the required key \"device_id\" is missing; other items have it");
      }
    } else if (!without_device_id_.empty()) {
      report_.Warn(*without_device_id_.front(), "no item has a \"device_id\"; using each item_id");
    }
  }

  void ResolveNodeTypes() {
    const auto selected = definitions_.node_names.Resolve(type_references_);
    std::map<size_t, std::set<int>> items_by_type;
    std::set<int> all_items;
    for (size_t i = 0; i < selected.size(); ++i) {
      Node& node = description_.nodes[i];
      node.type = selected[i];
      if (node.type) node.type_name = definitions_.node_types[*node.type].name;
      std::set<int>& items = node.type ? items_by_type[*node.type] : all_items;
      for (const Item& item : node.items) items.insert(item.item_id);
    }
    for (const auto& [type, items] : items_by_type) all_items.insert(items.begin(), items.end());
    for (size_t type = 0; type < definitions_.link_ends.size(); ++type) {
      const auto used = items_by_type.find(type);
      WarnOfAbsentItems(definitions_.link_ends[type],
                        used != items_by_type.end() ? used->second : all_items,
                        "node of this type");
    }
  }

  Report& report_;
  TypeDefinitions definitions_;
  Description description_;

  // Of the whole file.
  std::vector<const JsonValue*> type_references_;
  Uses<int> node_ids_;
  Uses<HostPort> controls_;
  Uses<bool> local_marks_;
  Uses<IpAddress> card_addresses_;
  std::vector<const JsonValue*> without_device_id_;
  bool any_device_id_ = false;

  // Of the cluster being read.
  std::set<int> plane_members_;
  std::set<int> cluster_items_;
  bool planes_matter_ = false;

  // Of the node being read.
  Uses<int> item_ids_;
  Uses<int> device_ids_;
};

}  // namespace

Description ReadDescription(Report& report, const JsonValue& root) {
  return DescriptionReader(report).Read(root);
}

Reading<Description> ParseDescription(absl::string_view bytes, const std::string& file) {
  Report report(bytes, file);
  const std::optional<JsonTree> tree = JsonTree::Parse(report);
  if (!tree) return report.Refuse<Description>();
  return report.Finish(ReadDescription(report, tree->root()));
}

Reading<Description> LoadDescription(const std::string& path) {
  Reading<std::string> bytes = LoadBytes(path);
  if (!bytes.value) return {std::nullopt, std::move(bytes.diagnostics)};
  return ParseDescription(*bytes.value, path);
}

Reading<std::string> LoadBytes(const std::string& path) {
  Report report("", path);
  const auto refuse = [&](int error) {
    report.Add(Report::Severity::kError, {}, "",
               error == EISDIR ? "this is a folder; name the file itself"
                               : "cannot read the file: " + std::generic_category().message(error));
    return report.Refuse<std::string>();
  };
  // Opening a named pipe that has no writer must not block; reading one that has, may.
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
  if (fd < 0) return refuse(errno);
  const absl::Cleanup closer = [fd] { close(fd); };
  struct stat status {};
  if (fstat(fd, &status) != 0 || fcntl(fd, F_SETFL, 0) != 0) return refuse(errno);

  std::string bytes;
  size_t size = status.st_size;
  if (size <= kMaxFileBytes) bytes.reserve(size);
  std::array<char, 65536> buffer;
  while (size <= kMaxFileBytes) {
    const ssize_t count = read(fd, buffer.data(), buffer.size());
    if (count == 0) return report.Finish(std::move(bytes));
    if (count < 0 && errno != EINTR) return refuse(errno);
    if (count < 0) continue;
    size = bytes.size() + count;
    if (size <= kMaxFileBytes) bytes.append(buffer.data(), count);
  }
  report.TooLarge();
  return report.Refuse<std::string>();
}

}  // namespace npulink::config
