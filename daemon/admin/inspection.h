// What only the daemon's own process can tell about its surroundings, for `npulink doctor`.

#ifndef NPULINK_DAEMON_ADMIN_INSPECTION_H_
#define NPULINK_DAEMON_ADMIN_INSPECTION_H_

#include "daemon/peer/topology.h"
#include "daemon/transfer/threaded_data_plane.h"
#include "npulink/v1/operator.pb.h"

namespace npulink::daemon {

// This runs on the control loop. Where RoCE is asked for, it opens the RDMA devices, as a first
// link would.
void InspectTopology(const Topology& topology, ThreadedDataPlane& data_plane,
                     v1::InspectResponse& report);

// This must not run on a loop, since it reads files.
void InspectFiles(const Topology::Source& source, v1::InspectResponse& report);

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_ADMIN_INSPECTION_H_
