// Translates the RPCs of the local socket to the core.

#ifndef NPULINK_DAEMON_RPC_SERVICES_H_
#define NPULINK_DAEMON_RPC_SERVICES_H_

#include <functional>
#include <utility>

#include "daemon/core/core.h"
#include "daemon/rpc/methods.h"
#include "npulink/v1/common.pb.h"
#include "npulink/v1/operator.pb.h"

namespace npulink::daemon {

void AddSessionMethods(Core& core, Methods& methods);
// `set_serving` is told when draining begins and ends.
void AddAdminMethods(Core& core, Methods& methods, std::function<void(bool)> set_serving);
void AddChannelMethods(Core& core, Methods& methods);
void AddLinkMethods(Core& core, Methods& methods);
void AddHandOverMethods(Core& core, Methods& methods);
void AddStreamMethods(Core& core, Methods& methods);
void AddStatusMethods(Core& core, Methods& methods);
void AddTransferMethods(Core& core, Methods& methods);

// Root and the daemon's own user.
bool SeesAll(const Caller& caller);
// Other users reach their own objects and their tenant's.
bool MaySee(const Caller& caller, const Owner& owner);
// This goes by user, for what may outlast its session. The result must not outlive `caller`.
std::function<bool(uid_t)> UsersVisibleTo(const Caller& caller);
// The error says that `what` is only for those who see all.
absl::Status CheckSeesAll(const Caller& caller, const char* what);
// A call that waits on others counts as a request until it is answered. If there is no room, it is
// answered here, and the result is false.
bool CountRequest(const Session& session, Reply& reply);
Fence ReplyWhenFenced(Core& core, Reply reply);
void DescribeNode(const Core& core, v1::NodeInfo& node);
void DescribeLink(const Core& core, const Channel& link, v1::LinkInfo& info);
v1::RailInfo DescribeRail(const DataPlane::Rail& rail);
uint32_t CountLinks(const Core& core, const Caller& caller);

// `function` takes the session that the request names in place of the caller.
template <typename Request, typename Response, typename Function>
void AddForSession(Core& core, Methods& methods, Function function) {
  methods.Add<Request, Response>([&core, function](const Caller& caller, const Request& request,
                                                   Response& response, Reply reply) {
    const absl::StatusOr<Session*> session = core.sessions.Find(caller.uid, request.session());
    if (!session.ok()) return reply(session.status());
    function(**session, request, response, std::move(reply));
  });
}

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_RPC_SERVICES_H_
