#include "daemon/tenant/doorkeeper.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include "daemon/log.h"

namespace npulink::daemon {
namespace {

// For the command line and other callers that have no session.
constexpr uint64_t kSpareConnections = 64;
constexpr uint64_t kMaxWaitingParcels = 4096;
constexpr std::chrono::seconds kRecountPause{1};

ino_t InodeOf(int fd) {
  struct stat status {};
  return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

}  // namespace

bool Doorkeeper::Admit(int connection) {
  ucred credentials{};
  socklen_t size = sizeof(credentials);
  if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) return false;
  const std::string tenant = tenants_.tenancy().TenantOf(credentials.uid);
  const uint64_t sessions =
      tenants_.tenancy().LimitsOf(tenant)[static_cast<size_t>(Quota::kSessions)];
  const uint64_t most = 2 * sessions + kSpareConnections;

  auto& [connections, full_until, allowance] = guests_[tenant];
  const auto now = std::chrono::steady_clock::now();
  if (connections.size() >= most && now < full_until) return false;
  // Without the second reason, the list of a tenant with no limit would grow for ever.
  if (connections.size() >= most || connections.size() == connections.capacity()) {
    std::erase_if(connections, [](const Connection& old) { return InodeOf(old.fd) != old.inode; });
    connections.reserve(2 * connections.size());
  }
  if (connections.size() >= most) {
    full_until = now + kRecountPause;
    Log(Level::kWarning, DescribeTenant(tenant), " has ", connections.size(),
        " connections open, all that its sessions quota of ", sessions,
        " allows; further ones are closed");
    return false;
  }
  connections.push_back({connection, InodeOf(connection)});
  return true;
}

std::shared_ptr<Account> Doorkeeper::AllowanceOf(uid_t user) {
  const std::string tenant = tenants_.tenancy().TenantOf(user);
  std::shared_ptr<Account>& allowance = guests_[tenant].allowance;
  if (allowance == nullptr) {
    Limits limits{};
    limits[static_cast<size_t>(Quota::kAllocations)] = kMaxWaitingParcels;
    allowance = std::make_shared<Account>(tenant, limits);
  }
  return allowance;
}

}  // namespace npulink::daemon
