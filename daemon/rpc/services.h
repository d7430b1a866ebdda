// Translates the RPCs of the local socket to the core.

#ifndef NPULINK_DAEMON_RPC_SERVICES_H_
#define NPULINK_DAEMON_RPC_SERVICES_H_

#include "daemon/core.h"
#include "daemon/rpc/methods.h"
#include "npulink/v1/common.pb.h"

namespace npulink::daemon {

void AddSessionMethods(Core& core, Methods& methods);
void AddOperatorMethods(Core& core, Methods& methods);

Fence ReplyWhenFenced(Core& core, Reply reply);
void DescribeNode(const Core& core, v1::NodeInfo& node);

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_RPC_SERVICES_H_
