#include "daemon/peer/identity.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/base/status_macros.h"

namespace npulink::daemon {
namespace {

absl::Status CheckSource(const Topology& topology, int node_id, const config::IpAddress& source) {
  if (!topology.NodesAt(source).empty()) return CheckNodeAt(topology, node_id, source);
  return absl::PermissionDeniedError(absl::StrCat(
      "node ", topology.local().node_id, " takes no calls from ", source.ToString(),
      ", which is not in its cluster description; add the node there, and send SIGHUP"));
}

absl::Status CheckCertified(const Topology& topology, int node_id,
                            const std::optional<config::IpAddress>& claimed,
                            const std::vector<config::IpAddress>& certified) {
  // The description may be about to list a node that has no address of its own to claim.
  if (!claimed && topology.description().FindNode(node_id) == nullptr && !certified.empty()) {
    return CheckNodeAt(topology, node_id, certified.front());
  }
  const auto vouches = [&](const config::IpAddress& ip) {
    return claimed ? ip == *claimed : CheckNodeAt(topology, node_id, ip).ok();
  };
  if (std::ranges::any_of(certified, vouches)) return absl::OkStatus();
  return absl::UnauthenticatedError(
      absl::StrCat("the caller claims to be node ", node_id,
                   claimed ? " at " + claimed->ToString() : "", ", but its TLS certificate is for ",
                   certified.empty() ? "no address" : certified.front().ToString(),
                   "; give each node a certificate for its own ipaddr"));
}

}  // namespace

absl::Status CheckCaller(const Topology& topology, const config::IpAddress& source,
                         const Proof& proof, const v1::Hello& hello) {
  std::optional<config::IpAddress> claimed;
  const auto address = config::HostPort::Parse(hello.address());
  if (address.ok() && !address->ip.is_wildcard()) claimed = address->ip;
  // Every node has the cluster key, so only the source tells those that use it apart.
  RETURN_IF_ERROR(proof.key_id.empty()
                      ? CheckCertified(topology, hello.node_id(), claimed, proof.certified)
                      : CheckSource(topology, hello.node_id(), source));
  return claimed ? CheckNodeAt(topology, hello.node_id(), *claimed) : absl::OkStatus();
}

absl::Status CheckNodeAt(const Topology& topology, int node_id, const config::IpAddress& ip) {
  const absl::Span<const int> owners = topology.NodesAt(ip);
  const int local = topology.local().node_id;
  if (node_id == local) {
    return absl::PermissionDeniedError(absl::StrCat("the daemon at ", ip.ToString(),
                                                    " and its peer both claim to be node ", local,
                                                    "; give each a node_id of its own"));
  }
  if (std::ranges::count(owners, node_id) != 0) return absl::OkStatus();
  if (owners.empty() && topology.description().FindNode(node_id) == nullptr) {
    return absl::PermissionDeniedError(absl::StrCat("node ", node_id, " at ", ip.ToString(),
                                                    " is not in the cluster description of node ",
                                                    local, "; add it there, and send SIGHUP"));
  }
  return absl::PermissionDeniedError(absl::StrCat(
      "a daemon claims to be node ", node_id, " at ", ip.ToString(), ", but node ", local,
      "'s cluster description gives ",
      owners.empty() ? "that node other addresses"
                     : absl::StrCat("that address to node ", absl::StrJoin(owners, ", ")),
      "; give every daemon the same file, and send SIGHUP"));
}

std::optional<config::IpAddress> SourceFor(const Topology& topology,
                                           const config::IpAddress& callee) {
  const auto reaches = [&callee](const config::IpAddress& ip) {
    return !ip.is_wildcard() && ip.is_v6() == callee.is_v6() &&
           (!ip.is_loopback() || callee.IsOnThisHost());
  };
  const std::optional<config::HostPort>& own = topology.listen_address();
  if (own && reaches(own->ip)) return own->ip;
  return std::nullopt;
}

}  // namespace npulink::daemon
