#include <set>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/config/report.h"
#include "client/cli/doctor/checks.h"
#include "client/cli/output/text.h"
#include "proto/outcome.h"
#include "proto/versions.h"

namespace npulink::cli {
namespace {

using absl::StrCat;

std::string FixFor(const v1::ProbeResponse& probe, const absl::Status& failure) {
  if (absl::IsResourceExhausted(failure)) return "Try again in ten seconds.";
  if (absl::IsDataLoss(failure)) {
    return "Take the node out of service with `npulink drain`, and test the memory and the "
           "network between the two ends.";
  }
  if (probe.local()) return "See `npulink top` for load, and `journalctl -u npulinkd` for errors.";
  if (absl::StrContains(failure.message(), "cluster key")) {
    return "Give both nodes the same key file, with mode 600, and reload the daemon that gets it.";
  }
  if (probe.transport().empty()) {
    return "Run `npulink doctor` on that node. See that a firewall admits its port, and that both "
           "nodes have the same cluster description.";
  }
  return "Run `npulink doctor` on that node. Payload needs a connection of its own, so a firewall "
         "must admit its `avail_ports` too.";
}

std::string Blame(const v1::ProbeResponse& probe, const std::string& where,
                  const absl::Status& failure) {
  // gRPC's account of a failed connection repeats the address, and ends with the cause.
  const absl::string_view text = failure.message();
  if (absl::StrContains(text, "failed to connect to all addresses")) {
    return StrCat("cannot reach the daemon at ", probe.address(), text.substr(text.rfind(':')));
  }
  if (!probe.local() && absl::StrContains(text, probe.address())) return std::string(text);
  return StrCat("the transfer ", where, " failed: ", text);
}

std::string RoundTrip(uint64_t us) {
  return us < 1000 ? StrCat(us, " us") : absl::StrFormat("%.1f ms", static_cast<double>(us) / 1000);
}

}  // namespace

void CheckProbe(const char* check, const v1::ProbeResponse& probe, Findings& findings) {
  const std::string where = probe.local() ? "within this node" : StrCat("with ", probe.address());
  if (const absl::Status failure = FromOutcome(probe.outcome()); !failure.ok()) {
    return findings.Fail(check, Blame(probe, where, failure), FixFor(probe, failure));
  }
  const v1::ProbeSpeed& speed = probe.speed();
  findings.Pass(check,
                StrCat(Bytes(speed.bytes()), " checked ", where, " over ", probe.transport()));
  findings.Continue(StrCat("round trip ", RoundTrip(speed.round_trip_us()), ", pull ",
                           Bytes(speed.pull_bytes_per_s()), "/s, push ",
                           Bytes(speed.push_bytes_per_s()), "/s"));
}

void CheckRails(const v1::GetStatusResponse& status, Findings& findings) {
  // Two daemons that dialled each other at once are listed twice.
  std::set<int> peers;
  size_t rails = 0;
  size_t down = 0;
  size_t encrypted = 0;
  std::vector<const v1::PeerInfo*> fallen_back;
  for (const v1::PeerInfo& peer : status.peers()) {
    if (!peer.connected()) continue;
    peers.insert(peer.node_id());
    if (!peer.fallback().empty()) fallen_back.push_back(&peer);
    for (const v1::RailInfo& rail : peer.rails()) {
      ++rails;
      if (rail.encrypted()) ++encrypted;
      if (rail.up()) continue;
      ++down;
      findings.Warn("rails",
                    StrCat("the rail from ", rail.local_ip().empty() ? "here" : rail.local_ip(),
                           " to node ", peer.node_id(), " is down: ", rail.reason()),
                    "Check that port's cable, switch and address. The daemon takes it up again by "
                    "itself.");
    }
  }
  if (!peers.empty() && down == 0) {
    findings.Pass("rails", StrCat(Counted(rails, "rail"), " up, to ", Counted(peers.size(), "peer"),
                                  "; ", encrypted, " encrypted"));
  }
  if (fallen_back.empty()) return;
  const v1::PeerInfo& first = *fallen_back.front();
  findings.Warn(
      "fall-backs",
      StrCat("TCP in place of RoCE with node ", first.node_id(),
             fallen_back.size() > 1 ? StrCat(" and ", fallen_back.size() - 1, " more") : "", ": ",
             first.fallback()),
      "Mend what `npulink doctor` says of rdma on both nodes, then restart one of the "
      "daemons, so that they choose again.");
}

void CheckVersions(const v1::GetStatusResponse& status, Findings& findings) {
  const std::string& release = status.node().version();
  std::vector<std::string> others;
  if (release != Release()) others.push_back(StrCat("this command is ", Release()));
  std::set<int> peers;
  for (const v1::PeerInfo& peer : status.peers()) {
    if (peer.release().empty() || !peers.insert(peer.node_id()).second) continue;
    if (peer.release() != release) {
      others.push_back(StrCat("node ", peer.node_id(), " is ", peer.release()));
    }
  }
  if (others.empty()) {
    return findings.Pass(
        "versions",
        StrCat(release, " for this command", peers.empty() ? " and" : ",", " the daemon",
               peers.empty() ? "" : " and " + Counted(peers.size(), "peer")));
  }
  findings.Warn("versions",
                StrCat("the daemon is ", release, ", but ", absl::StrJoin(others, ", ")),
                "Install one release everywhere, and restart each daemon that was upgraded.");
}

}  // namespace npulink::cli
