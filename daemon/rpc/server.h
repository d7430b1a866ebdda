// The daemon's two gRPC servers. gRPC's headers stay out of this one.

#ifndef NPULINK_DAEMON_RPC_SERVER_H_
#define NPULINK_DAEMON_RPC_SERVER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "config/address.h"
#include "daemon/peer/control_stream.h"
#include "daemon/rpc/methods.h"
#include "daemon/security/peer_listener.h"
#include "daemon/session/connection_limiter.h"
#include "driver/runtime/event_loop.h"
#include "proto/base/unique_fd.h"

namespace npulink::daemon {

// Destroying a server cancels its calls and waits for them, so the control loop must be running,
// and must not be the thread that does it.

// Sessions and Operator, with reflection and health.
class LocalServer {
 public:
  static absl::StatusOr<std::unique_ptr<LocalServer>> Start(driver::EventLoop& control,
                                                            ConnectionLimiter& limiter,
                                                            Methods& methods);
  virtual ~LocalServer() = default;

  // This is called on the control loop. gRPC shows no credentials of a socket that it accepted
  // itself.
  virtual void Accept(base::UniqueFd connection) = 0;
  // The result is what the health service says.
  virtual void SetServing(bool serving) = 0;
};

// Calls from and to other daemons. All control streams must have been closed before it is
// destroyed.
class PeerServer {
 public:
  // This is called on the control loop. If the node has no address, it only dials. It sets
  // `events.serve` itself.
  static absl::StatusOr<std::unique_ptr<PeerServer>> Start(driver::EventLoop& control, Trust trust,
                                                           PeerListener::Events events);
  virtual ~PeerServer() = default;

  virtual std::shared_ptr<ControlStream> Dial(const config::HostPort& address) = 0;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_RPC_SERVER_H_
