// Bounds each tenant's connections to one socket, and what waits on them, so that none can use up
// the daemon's descriptors or its memory.

#ifndef NPULINK_DAEMON_SESSION_CONNECTION_LIMITER_H_
#define NPULINK_DAEMON_SESSION_CONNECTION_LIMITER_H_

#include <sys/types.h>

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "daemon/session/client_socket.h"
#include "daemon/tenant/tenants.h"

namespace npulink::daemon {

inline constexpr uint64_t kMaxOpenCallBytes = 576 << 20;

// The object lives on the control loop. A connection that is turned away can be told nothing, so
// the bound lies well above the quota of sessions, whose refusal has a text.
class ConnectionLimiter {
 public:
  explicit ConnectionLimiter(const Tenants& tenants) : tenants_(tenants) {}

  // Gives the connection back if it is to be served. It then counts until it is closed.
  std::optional<ClientSocket> Admit(base::UniqueFd connection);
  // An account beside that of the user's tenant, with fixed limits. Connections are its sessions,
  // their open calls its memory, and their parcels of descriptors its allocations.
  std::shared_ptr<Account> AllowanceOf(uid_t user);
  // Logs why a connection was closed. A flood gets one line a second.
  void NoteExpulsion(uid_t user, const absl::Status& reason);

 private:
  struct Guests {
    std::shared_ptr<Account> allowance;
    std::chrono::steady_clock::time_point quiet_until;
  };

  const Tenants& tenants_;
  std::map<std::string, Guests> guests_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_SESSION_CONNECTION_LIMITER_H_
