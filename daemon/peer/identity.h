// Whether another daemon is who its greeting says.

#ifndef NPULINK_DAEMON_PEER_IDENTITY_H_
#define NPULINK_DAEMON_PEER_IDENTITY_H_

#include <optional>

#include "absl/status/status.h"
#include "daemon/peer/proof.h"
#include "daemon/peer/topology.h"
#include "npulink/v1/peer.pb.h"

namespace npulink::daemon {

// The error is read at both ends, and says what to change. It is kPermissionDenied if a newer
// cluster description might admit the caller, and else kUnauthenticated.
absl::Status CheckCaller(const Topology& topology, const config::IpAddress& source,
                         const Proof& proof, const v1::Hello& hello);

// That the description has another node with this id and this address.
absl::Status CheckNodeAt(const Topology& topology, int node_id, const config::IpAddress& ip);

// The address to dial `callee` from, so that it can tell this node by it. None if only the kernel
// can choose one that works.
std::optional<config::IpAddress> SourceFor(const Topology& topology,
                                           const config::IpAddress& callee);

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_PEER_IDENTITY_H_
