// Chooses the transport and the rails between two daemons. The one that dials decides.

#ifndef NPULINK_DAEMON_PEER_LANE_PLAN_H_
#define NPULINK_DAEMON_PEER_LANE_PLAN_H_

#include <vector>

#include "daemon/peer/topology.h"
#include "daemon/transfer/data_plane.h"
#include "npulink/v1/peer.pb.h"

namespace npulink::daemon {

// Opens the transports on this node's addresses, and says which work. `peer` is null if the cluster
// description does not have it.
v1::Addresses UsableAddresses(const Topology& topology, const config::Node* peer,
                              DataPlane& data_plane);

// The result is what to try, in order: RoCE if the description asks for it, TCP between the host
// NICs or else the cards' addresses, and TCP between the daemons' own. `dialled` is the other
// daemon's.
std::vector<v1::LanePlan> PlanLanes(const Topology& topology, const config::Node* peer,
                                    const v1::Addresses& own, const v1::Addresses& other,
                                    const config::IpAddress& dialled);

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_PEER_LANE_PLAN_H_
