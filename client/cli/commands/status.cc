#include <algorithm>
#include <iostream>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "client/cli/command.h"
#include "client/cli/output/draining.h"
#include "client/cli/output/json.h"
#include "client/cli/output/rails.h"
#include "client/cli/output/text.h"
#include "client/core/control/control.h"
#include "npulink/v1/operator.pb.h"
#include "proto/base/status_macros.h"

namespace npulink::cli {
namespace {

using absl::StrCat;

std::string TlsState(const v1::NodeInfo& node) {
  if (!node.tls()) {
    return StrCat("cluster key ", absl::StrJoin(node.cluster_key_ids(), ", "), " in ",
                  node.cluster_key_file());
  }
  const absl::Time expiry = absl::FromUnixSeconds(node.certificate_expiry());
  return StrCat(expiry > absl::Now() ? "certificate valid until " : "certificate EXPIRED ",
                absl::FormatTime("%Y-%m-%d %H:%M UTC", expiry, absl::UTCTimeZone()));
}

Table Summary(const v1::GetStatusResponse& status, const std::string& socket) {
  const v1::NodeInfo& node = status.node();
  Table table;
  table.Add({"daemon", StrCat("npulinkd ", node.version(), ", pid ", status.pid(), ", up ",
                              Duration(status.uptime_seconds()))});
  table.Add({"socket", socket});
  table.Add({"node", StrCat(node.node_id(), node.address().empty() ? ", on no network" : ", at ",
                            node.address())});
  if (node.tls() || !node.address().empty()) table.Add({"tls", TlsState(node)});
  if (const v1::DiscoveryInfo& etcd = status.discovery(); etcd.state() != v1::DiscoveryInfo::OFF) {
    table.Add({"etcd", StrCat(absl::AsciiStrToLower(v1::DiscoveryInfo::State_Name(etcd.state())),
                              ", at ", etcd.member(), "; nodes known: ", etcd.nodes_size())},
              etcd.reason());
    for (const v1::DiscoveryInfo::Skipped& record : etcd.skipped()) {
      table.Add({"skipped", record.key()}, record.reason());
    }
  }
  table.Add({"driver", node.driver()});
  table.Add({"sessions", StrCat(status.sessions_size())});
  table.Add({"links", StrCat(status.links())});
  if (const v1::DrainInfo& drain = status.drain(); drain.stage() != v1::DrainInfo::SERVING) {
    table.Add({"draining", StrCat("for ", Duration(drain.seconds()), ", ", DrainStage(drain))});
  }
  if (!status.reload_failure().empty()) table.Add({"reload", "failed"}, status.reload_failure());
  if (status.fallbacks() > 0) {
    table.Add({"fall-backs", StrCat(status.fallbacks(), " from RoCE to TCP")});
  }
  return table;
}

Table Devices(const v1::NodeInfo& node) {
  Table table({"DEVICE", "PHYSICAL", "USED", "FREE", "TOTAL"});
  for (const v1::DeviceInfo& device : node.devices()) {
    table.Add({StrCat(device.id()), StrCat(device.physical_id()), Bytes(device.used_bytes()),
               Bytes(device.free_bytes()), Bytes(device.total_bytes())});
  }
  return table;
}

void AppendEndpoint(std::string* text, const v1::EndpointInfo& endpoint) {
  absl::StrAppend(text, "cluster ", endpoint.cluster_id(), " on device ", endpoint.device());
  if (!endpoint.name().empty()) absl::StrAppend(text, ", listening at ", endpoint.name());
}

Table Sessions(const v1::GetStatusResponse& status) {
  Table table({"SESSION", "PID", "UID", "PROGRAM", "CACHES", "REGIONS", "SHARED"});
  for (const v1::SessionInfo& session : status.sessions()) {
    table.Add({StrCat(session.id()), session.pid() == 0 ? "-" : StrCat(session.pid()),
               StrCat(session.uid()), session.program(), StrCat(session.caches()),
               StrCat(session.regions()), Bytes(session.shared_bytes())},
              absl::StrJoin(session.endpoints(), "; ", AppendEndpoint));
  }
  return table;
}

Table Quotas(const v1::GetStatusResponse& status) {
  Table table({"TENANT", "QUOTA", "USED", "LIMIT"});
  for (const v1::QuotaInfo& quota : status.quotas()) {
    if (quota.used() == 0) continue;
    const auto shown = [&](uint64_t n) { return quota.name() == "memory" ? Bytes(n) : StrCat(n); };
    table.Add({quota.tenant(), quota.name(), shown(quota.used()),
               quota.unlimited() ? "none" : shown(quota.limit())});
  }
  return table;
}

Table Peers(const v1::GetStatusResponse& status) {
  Table table({"PEER", "NODE", "STATE", "TRANSPORT", "RELEASE"});
  for (const v1::PeerInfo& peer : status.peers()) {
    table.Add({peer.address(), peer.node_id() < 0 ? "-" : StrCat(peer.node_id()),
               peer.connected() ? "connected" : "connecting", peer.transport(), peer.release()},
              peer.fallback());
  }
  for (const v1::LostPeer& lost : status.lost_peers()) {
    table.Add(
        {lost.address(), StrCat(lost.node_id()), "lost for " + Duration(lost.seconds()), "-", "-"},
        lost.reason());
  }
  return table;
}

Table Rails(const v1::GetStatusResponse& status) {
  Table table({"NODE", "RAIL FROM", "TO", "STATE", "PAYLOAD", "FAILURES", "RECEIVED", "SENT"});
  const auto shown = [](const std::string& ip) { return ip.empty() ? "-" : ip; };
  const auto moved = [&](uint64_t bytes) { return status.sees_all() ? Bytes(bytes) : "-"; };
  for (const v1::PeerInfo& peer : status.peers()) {
    for (const v1::RailInfo& rail : peer.rails()) {
      table.Add({StrCat(peer.node_id()), shown(rail.local_ip()), shown(rail.remote_ip()),
                 rail.up() ? "up" : "down", Protection(rail), StrCat(rail.failures()),
                 moved(rail.bytes_received()), moved(rail.bytes_sent())},
                rail.reason());
    }
  }
  return table;
}

absl::Status Status(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const auto control, internal::Control::Connect(arguments.Text("--socket")));
  v1::GetStatusResponse status;
  RETURN_IF_ERROR(control->Call(v1::GetStatusRequest(), status));
  if (arguments.Flag("--json")) {
    PrintJson([&](JsonWriter& json) { WriteMessage(status, json); });
    return absl::OkStatus();
  }
  std::cout << Summary(status, control->socket()) << '\n' << Devices(status.node());
  if (!status.sessions().empty()) std::cout << '\n' << Sessions(status) << '\n' << Quotas(status);
  if (status.peers_size() + status.lost_peers_size() > 0) std::cout << '\n' << Peers(status);
  const auto has_rails = [](const v1::PeerInfo& peer) { return !peer.rails().empty(); };
  if (std::any_of(status.peers().begin(), status.peers().end(), has_rails))
    std::cout << '\n' << Rails(status);
  return absl::OkStatus();
}

const Registration kStatus({
    .name = "status",
    .summary = "Show the daemon, its devices, sessions and peers",
    .parameters = {SocketOption(), JsonFlag()},
    .run = Status,
});

}  // namespace
}  // namespace npulink::cli
