#include "daemon/discovery/records.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "config/json_output.h"
#include "config/reader.h"
#include "config/text.h"
#include "proto/base/status_macros.h"
#include "proto/base/text.h"

namespace npulink::daemon {
namespace {

constexpr absl::string_view kNodesFolder = "nodes/";
constexpr absl::string_view kEndpointsFolder = "endpoints/";
constexpr size_t kMaxEndpointKeyBytes = 256;

template <typename... Parts>
absl::Status RecordFault(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Each id has one spelling, so that two keys never stand for one node.
absl::Status ReadKeyId(absl::string_view text, int& node_id) {
  int id = 0;
  if (!absl::SimpleAtoi(text, &id) || id < 0 || absl::StrCat(id) != text) {
    return RecordFault("its key has ", base::Quote(text), " where a plain node id is due");
  }
  node_id = id;
  return absl::OkStatus();
}

absl::Status ReadNodeEntry(absl::string_view key, const EtcdEntry& entry, Record& record) {
  RETURN_IF_ERROR(ReadKeyId(key, record.listing.node_id));
  if (!entry.value) return absl::OkStatus();
  ASSIGN_OR_RETURN(record.node, NodeRecord::Read(*entry.value, record.listing.node_id));
  return absl::OkStatus();
}

absl::Status ReadEndpointEntry(absl::string_view key, const EtcdEntry& entry, Record& record) {
  const std::vector<absl::string_view> parts = absl::StrSplit(key, absl::MaxSplits('/', 2));
  if (key.size() > kMaxEndpointKeyBytes || parts.size() != 3 || parts[1].empty()) {
    return RecordFault("its key is not ", kEndpointsFolder, "NODE/TENANT/IP:PORT");
  }
  ASSIGN_OR_RETURN(const config::HostPort name, config::HostPort::Parse(parts[2]));
  if (name.ToString() != parts[2]) return RecordFault("its key must end in ", name.ToString());
  RETURN_IF_ERROR(ReadKeyId(parts[0], record.listing.node_id));
  record.listing.tenant = std::string(parts[1]);
  record.listing.name = name;
  if (!entry.value || absl::SimpleAtoi(*entry.value, &record.cluster_id)) return absl::OkStatus();
  return RecordFault(base::Quote(*entry.value), " is not a cluster id in decimal");
}

}  // namespace

absl::StatusOr<NodeRecord> NodeRecord::Read(absl::string_view text, int node_id) {
  if (text.size() > kMaxNodeRecordBytes) {
    return RecordFault("it has ", text.size(), " bytes, and may have ", kMaxNodeRecordBytes);
  }
  const config::Reading<config::Description> reading = config::ParseDescription(text, "record");
  if (!reading.value) {
    return RecordFault(std::ranges::find(reading.diagnostics, config::Diagnostic::Severity::kError,
                                         &config::Diagnostic::severity)
                           ->ToString());
  }
  const config::Description& description = *reading.value;
  const config::Node& node = description.nodes.front();
  if (description.nodes.size() != 1 || node.node_id != node_id) {
    return RecordFault("it must describe node ", node_id, " and no other");
  }
  if (!node.address.ip || node.address.ip->is_wildcard()) {
    return RecordFault("its ipaddr is not one numeric IP address that others can call");
  }
  return NodeRecord{node, description.AsksForRoce(node)};
}

std::string NodeRecord::Write(const config::Description& description, const config::Node& node) {
  config::JsonOutput json;
  const auto write_address = [&json](const config::Address& address) {
    if (address.ip) json.Text("ipaddr", address.ip->ToString());
  };
  const auto write_node = [&](const config::Node& one) {
    json.Number("node_id", one.node_id);
    json.Text("node_type", one.type_name.empty() ? "host" : one.type_name);
    write_address(one.address);
    json.Number("port", one.port);
    json.Objects("item_list", one.items, [&](const config::Item& item) {
      json.Number("item_id", item.item_id);
      json.Number("device_id", item.device_id);
      write_address(item.address);
    });
    if (one.host_nics.empty()) return;
    // A placeholder keeps its place, so that the others keep their partners.
    json.Objects("host_nic_list", one.host_nics, [&](const config::Address& nic) {
      json.Text("ipaddr", nic.ip ? nic.ip->ToString() : "none");
    });
  };
  json.Array("cluster", [&] {
    json.Object("", [&] {
      json.Objects("cluster_nodes", std::array{node}, write_node);
      json.Object("nodes_topology", [&] {
        json.Text("type", "star");
        json.Text("protocol", description.AsksForRoce(node) ? "RDMA" : "TCP");
        json.Array("topos", [] {});
      });
    });
  });
  return json.Finish();
}

std::optional<Record> Record::Read(const std::string& prefix, const EtcdEntry& entry) {
  Record record{.key = entry.key, .deleted = !entry.value};
  absl::string_view key = absl::StripPrefix(entry.key, prefix);
  if (absl::ConsumePrefix(&key, kNodesFolder)) {
    record.fault = ReadNodeEntry(key, entry, record);
  } else if (absl::ConsumePrefix(&key, kEndpointsFolder)) {
    record.kind = Kind::kEndpoint;
    record.fault = ReadEndpointEntry(key, entry, record);
  } else {
    return std::nullopt;
  }
  return record;
}

std::string NodeKey(const std::string& prefix, int node_id) {
  return absl::StrCat(prefix, kNodesFolder, node_id);
}

std::string EndpointKeys(const std::string& prefix, int node_id) {
  return absl::StrCat(prefix, kEndpointsFolder, node_id, "/");
}

std::string EndpointKey(const std::string& prefix, const Listing& listing) {
  return absl::StrCat(EndpointKeys(prefix, listing.node_id), listing.tenant, "/",
                      listing.name.ToString());
}

}  // namespace npulink::daemon
