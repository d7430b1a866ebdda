// Which users belong together, and the account of each such tenant.

#ifndef NPULINK_DAEMON_TENANT_TENANTS_H_
#define NPULINK_DAEMON_TENANT_TENANTS_H_

#include <sys/types.h>

#include <map>
#include <memory>
#include <string>
#include <utility>

#include "daemon/tenant/account.h"

namespace npulink::daemon {

// This is what the settings say of tenants.
struct Tenancy {
  // The result is never empty.
  std::string TenantOf(uid_t user) const;
  const Limits& LimitsOf(const std::string& tenant) const;

  // Half of the kernel's usual 65,530 mappings; twice the ends of a million channels in one node.
  Limits defaults = {kUnlimited, 1 << 15, 1 << 22, 1 << 18, 1 << 20, 1 << 12};
  std::map<uid_t, std::string> members;
  // These are the limits of the named tenants.
  std::map<std::string, Limits> limits;
};

// The object lives on the control loop.
class Tenants {
 public:
  using Accounts = std::map<std::string, std::shared_ptr<Account>>;

  explicit Tenants(Tenancy tenancy) : tenancy_(std::move(tenancy)) {}

  // The limits apply at once. A session stays in the tenant that it attached in.
  void Adopt(Tenancy tenancy);
  const Tenancy& tenancy() const { return tenancy_; }

  std::shared_ptr<Account> AccountOf(const std::string& tenant);
  // These are the accounts that something holds.
  const Accounts& InUse();

 private:
  Tenancy tenancy_;
  Accounts accounts_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TENANT_TENANTS_H_
