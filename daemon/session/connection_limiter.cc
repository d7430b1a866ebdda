#include "daemon/session/connection_limiter.h"

#include <utility>
#include "absl/strings/str_cat.h"
#include "daemon/process/log.h"

namespace npulink::daemon {
namespace {

// These are for the command line and other callers that have no session.
constexpr uint64_t kSpareConnections = 64;
constexpr uint64_t kMaxWaitingParcels = 4096;
constexpr std::chrono::seconds kLogPause{1};

}  // namespace

std::optional<ClientSocket> ConnectionLimiter::Admit(base::UniqueFd connection) {
  ClientSocket socket(std::move(connection));
  const uid_t user = socket.credentials().uid;
  const std::string tenant = tenants_.tenancy().TenantOf(user);
  const uint64_t sessions =
      tenants_.tenancy().LimitsOf(tenant)[static_cast<size_t>(Quota::kSessions)];
  const std::shared_ptr<Account> allowance = AllowanceOf(user);
  const uint64_t open = allowance->used(Quota::kSessions);
  if (open < 2 * sessions + kSpareConnections) {
    socket.Bear(allowance->Take(Quota::kSessions).value());
    return socket;
  }
  NoteExpulsion(user,
                absl::ResourceExhaustedError(absl::StrCat(
                    DescribeTenant(tenant), " has ", open,
                    " connections open, all that its sessions quota of ", sessions, " allows")));
  return std::nullopt;
}

std::shared_ptr<Account> ConnectionLimiter::AllowanceOf(uid_t user) {
  const std::string tenant = tenants_.tenancy().TenantOf(user);
  std::shared_ptr<Account>& allowance = guests_[tenant].allowance;
  if (allowance == nullptr) {
    Limits limits{};
    limits[static_cast<size_t>(Quota::kAllocations)] = kMaxWaitingParcels;
    limits[static_cast<size_t>(Quota::kMemory)] = kMaxOpenCallBytes;
    limits[static_cast<size_t>(Quota::kSessions)] = kUnlimited;
    allowance = std::make_shared<Account>(tenant, limits);
  }
  return allowance;
}

void ConnectionLimiter::NoteExpulsion(uid_t user, const absl::Status& reason) {
  auto& quiet_until = guests_[tenants_.tenancy().TenantOf(user)].quiet_until;
  const auto now = std::chrono::steady_clock::now();
  if (now < quiet_until) return;
  quiet_until = now + kLogPause;
  Log(Level::kWarning, "closed a connection of user ", user, ": ", reason.message());
}

}  // namespace npulink::daemon
