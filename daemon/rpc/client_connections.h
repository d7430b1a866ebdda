// The connections to the control socket, each relayed to gRPC within its tenant's bounds.

#ifndef NPULINK_DAEMON_RPC_CLIENT_CONNECTIONS_H_
#define NPULINK_DAEMON_RPC_CLIENT_CONNECTIONS_H_

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "daemon/session/connection_limiter.h"
#include "driver/runtime/event_loop.h"

namespace npulink::daemon {

// The object lives on the control loop.
class ClientConnections {
 public:
  // Who is at the other end of a connection.
  struct Client {
    uid_t user = 0;
    std::shared_ptr<Account> allowance;
    std::string connection;
  };

  // `serve` gives a descriptor to gRPC.
  ClientConnections(driver::EventLoop& control, ConnectionLimiter& limiter,
                    absl::AnyInvocable<void(base::UniqueFd)> serve);
  ~ClientConnections();

  void Accept(base::UniqueFd connection);
  void CloseAll();

  // The result is an error if the connection with that tag has gone.
  absl::StatusOr<Client> ClientOf(const std::string& tag) const;
  // Counts the bytes against the client's allowance. If they do not fit, it closes the connection.
  absl::StatusOr<Charge> ChargeFor(const Client& client, uint64_t bytes);

 private:
  class Connection;

  void Close(const Client& client, const absl::Status& reason);

  driver::EventLoop& control_;
  ConnectionLimiter& limiter_;
  absl::AnyInvocable<void(base::UniqueFd)> serve_;
  // The connections go by their tags.
  std::map<std::string, std::unique_ptr<Connection>> connections_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_RPC_CLIENT_CONNECTIONS_H_
