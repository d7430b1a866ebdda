// The connections to the control socket, each relayed to gRPC within its tenant's bounds.

#ifndef NPULINK_DAEMON_RPC_CLIENT_CONNECTIONS_H_
#define NPULINK_DAEMON_RPC_CLIENT_CONNECTIONS_H_

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <memory>

#include "daemon/session/connection_limiter.h"
#include "driver/runtime/event_loop.h"

namespace npulink::daemon {

// Lives on the control loop.
class ClientConnections {
 public:
  // Who is at the other end of a connection. It outlasts the connection, for calls that come late.
  struct Client {
    uid_t user = 0;
    std::shared_ptr<Account> allowance;
    uint64_t connection = 0;
  };

  // `serve` gives a descriptor to gRPC.
  ClientConnections(driver::EventLoop& control, ConnectionLimiter& limiter,
                    absl::AnyInvocable<void(base::UniqueFd)> serve);
  ~ClientConnections();

  void Accept(base::UniqueFd connection);
  void CloseAll();

  // `descriptor` is one that gRPC was given, and still holds.
  const Client& ClientOf(int descriptor) const { return clients_.at(descriptor); }
  // Counts the bytes against the client's allowance. If they do not fit, it closes the connection.
  absl::StatusOr<Charge> ChargeFor(const Client& client, uint64_t bytes);

 private:
  class Connection;

  void Close(const Client& client, const absl::Status& reason);

  driver::EventLoop& control_;
  ConnectionLimiter& limiter_;
  absl::AnyInvocable<void(base::UniqueFd)> serve_;
  std::map<uint64_t, std::unique_ptr<Connection>> connections_;
  // By the descriptor that gRPC got, until the next connection gets its number.
  std::map<int, Client> clients_;
  uint64_t last_id_ = 0;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_RPC_CLIENT_CONNECTIONS_H_
