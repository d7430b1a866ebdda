// Bounds each tenant's connections to one socket, so that none can use up the daemon's descriptors.

#ifndef NPULINK_DAEMON_TENANT_DOORKEEPER_H_
#define NPULINK_DAEMON_TENANT_DOORKEEPER_H_

#include <sys/types.h>

#include <chrono>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "daemon/tenant/tenants.h"

namespace npulink::daemon {

// Lives on the control loop. A connection that is turned away can be told nothing, so the bound
// lies well above the quota of sessions, whose refusal has a text.
class Doorkeeper {
 public:
  explicit Doorkeeper(const Tenants& tenants) : tenants_(tenants) {}

  // Whether to serve it. If so, it counts until its descriptor is closed, by whomever.
  bool Admit(int connection);
  // For the parcels of descriptors that wait on the connections of the user's tenant. Each is an
  // allocation of this account, which is not the tenant's own and has a fixed limit.
  std::shared_ptr<Account> AllowanceOf(uid_t user);

 private:
  // gRPC does not say when it closes one. The inode tells it from the number's next holder.
  struct Connection {
    int fd = -1;
    ino_t inode = 0;
  };
  struct Guests {
    std::vector<Connection> connections;
    // A flood must cost neither a recount nor a line of the log for each connection.
    std::chrono::steady_clock::time_point full_until;
    std::shared_ptr<Account> allowance;
  };

  const Tenants& tenants_;
  std::map<std::string, Guests> guests_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TENANT_DOORKEEPER_H_
