// The calls behind `npulink doctor` and `npulink drain`.

#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "daemon/admin/inspection.h"
#include "daemon/process/log.h"
#include "daemon/rpc/services.h"
#include "npulink/v1/operator.pb.h"
#include "proto/base/status_macros.h"
#include "proto/base/text.h"
#include "proto/outcome.h"

namespace npulink::daemon {
namespace {

absl::StatusOr<config::IpAddress> AddressNamed(const Topology& topology, const std::string& name) {
  if (int id = 0; absl::SimpleAtoi(name, &id)) {
    const config::Node* node = topology.description().FindNode(id);
    if (node != nullptr && node->address.ip) return *node->address.ip;
    return absl::InvalidArgumentError(absl::StrCat("the daemon's cluster description has no node ",
                                                   id, node ? " with an address" : ""));
  }
  if (const auto ip = config::IpAddress::Parse(name)) return *ip;
  ASSIGN_OR_RETURN(const config::HostPort named, config::HostPort::Parse(name));
  ASSIGN_OR_RETURN(const bool remote, topology.IsRemote(named.ip));
  std::optional<config::HostPort> daemon = topology.listen_address();
  if (remote) {
    ASSIGN_OR_RETURN(daemon, topology.DaemonAt(named.ip));
  }
  if (daemon && daemon->port == named.port) return named.ip;
  return absl::InvalidArgumentError(absl::StrCat("the cluster description has no daemon at ",
                                                 named.ToString(), "; leave the port out to reach ",
                                                 daemon ? daemon->ToString() : "this node"));
}

absl::StatusOr<std::shared_ptr<Peer>> PeerNamed(Core& core, const std::string& name) {
  if (name.empty() || name == absl::StrCat(core.topology.local().node_id)) return core.peers.self();
  ASSIGN_OR_RETURN(const config::IpAddress ip, AddressNamed(core.topology, name));
  return core.peers.Reach(ip);
}

void Probe(Core& core, const Caller& caller, const v1::ProbeRequest& request,
           v1::ProbeResponse& response, Reply reply) {
  const absl::StatusOr<std::shared_ptr<Peer>> peer = PeerNamed(core, request.peer());
  if (!peer.ok()) return reply(peer.status());
  std::chrono::milliseconds timeout(request.timeout_ms());
  if (timeout.count() == 0 || timeout > Prober::kLongestProbe) timeout = Prober::kLongestProbe;
  core.prober.Probe(*peer, caller.uid, timeout,
                    [&response, other = *peer,
                     reply = std::move(reply)](absl::StatusOr<v1::ProbeSpeed> speed) mutable {
                      *response.mutable_outcome() = ToOutcome(speed.status());
                      response.set_local(other->is_self());
                      response.set_address(other->address());
                      response.set_transport(other->transport());
                      if (speed.ok()) *response.mutable_speed() = *std::move(speed);
                      reply(absl::OkStatus());
                    });
}

void Inspect(Core& core, v1::InspectResponse& report, Reply reply) {
  InspectTopology(core.topology, core.data_plane, report);
  report.set_strict_roce(core.settings.strict_roce);
  if (core.settings.card_lane) {
    const TransferStats::CardLane counts = core.data_plane.stats().card_lane();
    v1::InspectResponse::CardLane& lane = *report.mutable_card_lane();
    lane.set_open(core.devices.back_end().has_card_lane());
    lane.set_bytes(counts.bytes);
    lane.set_fallbacks(counts.fallbacks);
    lane.set_failure(counts.failure);
  }

  core.data_plane.blocking().Submit(
      0, [source = core.topology.source(), &report,
          fence = ReplyWhenFenced(core, std::move(reply))] { InspectFiles(source, report); });
}

absl::Status SetDraining(Core& core, const Caller& caller, const v1::DrainRequest& request,
                         v1::DrainResponse& response) {
  RETURN_IF_ERROR(CheckSeesAll(caller, "drain the node"));
  Log(Level::kInfo, "user ", caller.uid, request.undo() ? " ends draining" : " drains the node");
  const absl::Status stored = core.state.SetDrained(!request.undo());
  if (request.undo()) {
    // The next daemon would start drained.
    RETURN_IF_ERROR(stored);
    core.drain.Undo();
  } else {
    response.set_not_stored(base::Printable(stored.message()));
    core.drain.Begin(std::chrono::milliseconds(request.grace_ms()));
    core.rendezvous.RefuseWaitingCalls(core.data_plane.drain_state().AdmitChannel());
  }
  return absl::OkStatus();
}

}  // namespace

void AddAdminMethods(Core& core, Methods& methods, std::function<void(bool)> set_serving) {
  methods.Add<v1::InspectRequest, v1::InspectResponse>(
      [&core](const Caller&, const auto&, auto& response, Reply reply) {
        Inspect(core, response, std::move(reply));
      });
  methods.Add<v1::ProbeRequest, v1::ProbeResponse>(
      [&core](const Caller& caller, const auto& request, auto& response, Reply reply) {
        Probe(core, caller, request, response, std::move(reply));
      });
  methods.Add<v1::DrainRequest, v1::DrainResponse>(
      [&core, set_serving = std::move(set_serving)](const Caller& caller, const auto& request,
                                                    auto& response, Reply reply) {
        const absl::Status status = SetDraining(core, caller, request, response);
        if (status.ok()) set_serving(request.undo());
        reply(status);
      });
}

}  // namespace npulink::daemon
