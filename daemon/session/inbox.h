// One connection to the descriptor socket, and the parcels that wait there to be named in a call.

#ifndef NPULINK_DAEMON_SESSION_INBOX_H_
#define NPULINK_DAEMON_SESSION_INBOX_H_

#include <sys/socket.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "daemon/tenant/doorkeeper.h"
#include "driver/event_loop.h"
#include "proto/ipc/descriptors.h"

namespace npulink::daemon {

// Lives on the control loop.
class Inbox {
 public:
  // `on_closed` may destroy the inbox.
  static absl::StatusOr<std::unique_ptr<Inbox>> Open(driver::EventLoop& loop, ipc::UniqueFd socket,
                                                     Doorkeeper& doorkeeper,
                                                     driver::Callback on_closed);

  // Of the process that connected, as the kernel reports them.
  const ucred& credentials() const { return credentials_; }
  int socket() const { return socket_.get(); }

  // Also looks at what the loop has not noticed yet, since the call may have overtaken it.
  std::optional<std::vector<ipc::UniqueFd>> Take(uint64_t label);

  // Stops listening, and leaves the closing to the caller.
  ipc::UniqueFd Detach();

 private:
  struct Waiting : ipc::Parcel {
    Charge charge;
  };

  explicit Inbox(ipc::UniqueFd socket) : socket_(std::move(socket)) {}

  // False if the sender has gone.
  bool Receive();

  ipc::UniqueFd socket_;
  ucred credentials_{};
  driver::EventLoop::Watch watch_;
  std::shared_ptr<Account> allowance_;
  std::deque<Waiting> parcels_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_SESSION_INBOX_H_
