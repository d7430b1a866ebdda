#include "daemon/peer/topology.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "config/hccn.h"
#include "config/reader.h"
#include "daemon/process/log.h"
#include "daemon/settings/diagnostics.h"
#include "daemon/transfer/checksums.h"
#include "proto/base/host_names.h"
#include "proto/base/status_macros.h"

namespace npulink::daemon {
namespace {

using absl::StrCat;

constexpr char kHccnConf[] = "/etc/hccn.conf";

config::Reading<config::Description> ReadNoting(const std::string& path, config::Resolver& resolver,
                                                Topology::Source& source) {
  config::Reading<std::string> bytes = config::LoadBytes(path);
  if (!bytes.value) return {std::nullopt, std::move(bytes.diagnostics)};
  config::Reading<config::Description> reading = config::ParseDescription(*bytes.value, path);
  if (reading.value) {
    std::ranges::move(resolver.Resolve(*reading.value, path),
                      std::back_inserter(reading.diagnostics));
  }
  std::error_code no_folder;
  source = {std::filesystem::absolute(path, no_folder), Digest(*bytes.value, 0),
            reading.diagnostics.size()};
  if (source.warnings > 0) {
    const config::Diagnostic& first = reading.diagnostics.front();
    source.first_warning = StrCat("line ", first.position.line, ": ", first.path,
                                  first.path.empty() ? "" : ": ", first.cause);
  }
  return reading;
}

}  // namespace

void CompleteAddresses(config::Node& node) {
  const config::Reading<std::string> bytes = config::LoadBytes(kHccnConf);
  // It is missing wherever there are no cards, and in containers.
  if (!bytes.value) return;
  const auto cards = config::ParseHccnConf(*bytes.value, kHccnConf);
  LogDiagnostics(cards.diagnostics);
  for (config::Item& item : node.items) {
    if (!cards.value || !cards.value->contains(item.device_id)) continue;
    const config::IpAddress& ip = cards.value->at(item.device_id);
    if (item.address.ip.value_or(ip) != ip) {
      Log(Level::kWarning, "device ", item.item_id, " keeps ", item.address.ip->ToString(),
          ", although ", kHccnConf, " gives it ", ip.ToString());
    }
    if (!item.address.ip) item.address.ip = ip;
  }
}

absl::StatusOr<Topology> Topology::Load(const std::string& path, std::optional<int> node_id,
                                        const std::optional<config::HostPort>& address,
                                        config::Resolver& resolver) {
  Source source;
  config::Reading<config::Description> reading =
      path.empty() ? config::Reading<config::Description>{config::Description::BuiltIn()}
                   : ReadNoting(path, resolver, source);
  LogDiagnostics(std::move(reading.diagnostics));
  if (!reading.value) {
    return absl::InvalidArgumentError(
        StrCat(path, " cannot be used; `npulink config check` shows the lines at fault"));
  }
  config::Description& description = *reading.value;
  if (address) {
    config::Node& own = description.nodes.front();
    own.node_id = node_id.value_or(0);
    own.address.ip = address->ip;
    own.port = address->port;
  }
  ASSIGN_OR_RETURN(const config::Node* chosen, description.ChooseLocalNode(node_id));
  const int local_id = chosen->node_id;
  for (config::Node& node : description.nodes) {
    if (node.node_id == local_id) {
      if (!path.empty()) CompleteAddresses(node);
    } else if (node.is_local) {
      Log(Level::kWarning, "this is node ", local_id, ", although ", path, " marks node ",
          node.node_id, " is_local");
    }
  }

  Topology topology(std::move(description), local_id, path);
  topology.set_source(std::move(source));
  RETURN_IF_ERROR(topology.CheckOwnName());
  if (path.empty() || topology.listen_address_) return topology;
  if (topology.description_.nodes.size() > 1) return topology.NoAddress(topology.local());
  Log(Level::kWarning, "the only node of ", path,
      " has no address of this host, so no other daemon can call this one");
  return topology;
}

Topology::Topology(config::Description description, int local_node_id, std::string file)
    : description_(std::move(description)),
      local_index_(description_.FindNode(local_node_id) - description_.nodes.data()),
      file_(std::move(file)),
      listen_address_(local().control()) {
  if (listen_address_ && description_.nodes.size() == 1 && !listen_address_->ip.is_wildcard() &&
      !listen_address_->ip.IsOnThisHost()) {
    listen_address_.reset();
  }
  for (const config::Node& node : description_.nodes) {
    for (const config::IpAddress& ip : node.Addresses())
      nodes_by_address_[ip].push_back(node.node_id);
  }
}

Topology Topology::With(config::Description description) const {
  Topology wider(std::move(description), local().node_id, file_);
  wider.source_ = source_;
  return wider;
}

absl::Status Topology::NoAddress(const config::Node& node) const {
  const config::Position& at = node.address.position;
  return absl::InvalidArgumentError(
      StrCat(file_, ":", at.line, ":", at.column, ": the ipaddr of node ", node.node_id, ", \"",
             node.address.text.substr(0, 100),
             "\", is needed but is neither one IP address nor a host name that can be looked up"));
}

// Debian's installer gives a host's own name a loopback address, which no other node can call.
absl::Status Topology::CheckOwnName() const {
  const auto is_loopback = [](const config::Node& node) {
    return !node.address.ip || node.address.ip->is_loopback();
  };
  const config::Address& own = local().address;
  if (!own.ip || !base::IsHostName(own.text) || !is_loopback(local()) ||
      std::ranges::all_of(description_.nodes, is_loopback))
    return absl::OkStatus();
  return absl::InvalidArgumentError(StrCat(
      file_, ":", own.position.line, ":", own.position.column, ": here ", own.text, " stands for ",
      own.ip->ToString(),
      ", which other nodes cannot call; give the name this host's real address in /etc/hosts"));
}

std::vector<uint16_t> Topology::DataPorts() const {
  std::set<uint16_t> control_ports;
  for (const config::Node& node : description_.nodes) {
    if (node.address.ip == local().address.ip) control_ports.insert(node.port);
  }
  std::vector<uint16_t> ports;
  for (const config::PortRange& range : local().data_ports) {
    for (uint32_t port = range.first; port <= range.last; ++port) {
      if (!control_ports.contains(port)) ports.push_back(port);
    }
  }
  return ports;
}

Topology::FixedParts Topology::fixed_parts() const {
  FixedParts parts = {listen_address_ ? listen_address_->ToString() : ""};
  for (const config::PortRange& range : local().data_ports)
    absl::StrAppend(&parts[1], range.first, "~", range.last, " ");
  for (const config::Item& item : local().items)
    absl::StrAppend(&parts[2], item.item_id, ":", item.device_id, " ");
  return parts;
}

absl::Status Topology::CheckSameNode(const FixedParts& running) const {
  constexpr std::array kPartNames = {"ipaddr or port", "avail_ports", "device ids"};
  const FixedParts own = fixed_parts();
  const size_t changed = std::ranges::mismatch(own, running).in1 - own.begin();
  if (changed == own.size()) return absl::OkStatus();
  return absl::FailedPreconditionError(StrCat(file_, " changes the ", kPartNames.at(changed),
                                              " of this node, which takes a restart"));
}

absl::StatusOr<bool> Topology::IsRemote(const config::IpAddress& ip) const {
  const absl::Span<const int> nodes = NodesAt(ip);
  if (nodes.empty()) return !ip.is_wildcard() && !ip.IsOnThisHost();
  if (nodes.size() > 1) {
    return absl::InvalidArgumentError(
        StrCat(ip.ToString(), " belongs to nodes ", absl::StrJoin(nodes, ", "),
               " of the cluster description; use an address that only one of them has"));
  }
  return nodes.front() != local().node_id;
}

absl::StatusOr<config::HostPort> Topology::DaemonAt(const config::IpAddress& ip) const {
  const absl::Span<const int> nodes = NodesAt(ip);
  if (nodes.empty()) {
    return absl::UnavailableError(StrCat(ip.ToString(),
                                         " is not in the cluster description of node ",
                                         local().node_id, "; add its node there, and send SIGHUP"));
  }
  const config::Node& node = *description_.FindNode(nodes.front());
  if (const std::optional<config::HostPort> address = node.control()) return *address;
  return NoAddress(node);
}

absl::Status Topology::Removed(int node_id) const {
  return absl::UnavailableError(StrCat(
      "node ", node_id, " was removed from the cluster description of node ", local().node_id));
}

absl::Span<const int> Topology::NodesAt(const config::IpAddress& ip) const {
  const auto found = nodes_by_address_.find(ip);
  if (found == nodes_by_address_.end()) return {};
  return found->second;
}

const config::Node* Topology::FindPeer(int node_id, const std::string& address) const {
  const config::Node* node = description_.FindNode(node_id);
  if (node == nullptr || node == &local()) return nullptr;
  const std::optional<config::HostPort> control = node->control();
  return control && control->ToString() == address ? node : nullptr;
}

bool Topology::PrefersRoce(const config::Node& peer) const {
  return description_.AsksForRoce(local()) && description_.TypeOf(peer).has_roce;
}

absl::StatusOr<config::Route> Topology::RouteTo(int local_device, config::ItemRef remote) const {
  if (remote.node.FindItem(remote.item_id) == nullptr) {
    return absl::FailedPreconditionError(StrCat(
        "node ", local().node_id, "'s cluster description gives node ", remote.node.node_id,
        " no device ", remote.item_id, "; give every daemon the same file, and send SIGHUP"));
  }
  const config::ItemRef own{local(), local_device};
  const config::Route route = config::RouteBetween(description_, own, remote);
  if (route != config::Route::kUnreachable) return route;
  return absl::FailedPreconditionError(config::ExplainRoute(description_, remote, own).reason);
}

}  // namespace npulink::daemon
