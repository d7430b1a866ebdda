// One connection to the descriptor socket, and the parcels that wait there to be named in a call.

#ifndef NPULINK_DAEMON_SESSION_DESCRIPTOR_SOCKET_H_
#define NPULINK_DAEMON_SESSION_DESCRIPTOR_SOCKET_H_

#include <sys/socket.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "daemon/session/client_socket.h"
#include "daemon/session/connection_limiter.h"
#include "driver/runtime/event_loop.h"
#include "proto/ipc/descriptors.h"

namespace npulink::daemon {

// The object lives on the control loop.
class DescriptorSocket {
 public:
  // `on_closed` may destroy the socket.
  static absl::StatusOr<std::unique_ptr<DescriptorSocket>> Open(driver::EventLoop& loop,
                                                                ClientSocket socket,
                                                                ConnectionLimiter& limiter,
                                                                driver::Callback on_closed);

  const ucred& credentials() const { return socket_.credentials(); }
  int socket() const { return socket_.get(); }

  // Also looks at what the loop has not noticed yet, since the call may have overtaken it.
  std::optional<std::vector<base::UniqueFd>> Take(uint64_t label);

  // Stops listening, and leaves the closing to the caller.
  ClientSocket Detach();

 private:
  struct Waiting : ipc::Parcel {
    Charge charge;
  };

  DescriptorSocket(ClientSocket socket, ConnectionLimiter& limiter)
      : socket_(std::move(socket)), limiter_(limiter) {}

  // The result is false if the sender has gone, or is to be cut off.
  bool Receive();

  ClientSocket socket_;
  ConnectionLimiter& limiter_;
  bool expelled_ = false;
  driver::EventLoop::Watch watch_;
  std::shared_ptr<Account> allowance_;
  std::deque<Waiting> parcels_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_SESSION_DESCRIPTOR_SOCKET_H_
