#include "daemon/tenant/tenants.h"

#include "absl/strings/str_cat.h"

namespace npulink::daemon {

std::string Tenancy::TenantOf(uid_t user) const {
  const auto found = members.find(user);
  return found == members.end() ? absl::StrCat(user) : found->second;
}

const Limits& Tenancy::LimitsOf(const std::string& tenant) const {
  const auto found = limits.find(tenant);
  return found == limits.end() ? defaults : found->second;
}

void Tenants::Adopt(Tenancy tenancy) {
  tenancy_ = std::move(tenancy);
  for (const auto& [tenant, account] : accounts_) account->Limit(tenancy_.LimitsOf(tenant));
}

std::shared_ptr<Account> Tenants::AccountOf(const std::string& tenant) {
  if (const auto found = accounts_.find(tenant); found != accounts_.end()) return found->second;
  InUse();
  return accounts_[tenant] = std::make_shared<Account>(tenant, tenancy_.LimitsOf(tenant));
}

const Tenants::Accounts& Tenants::InUse() {
  std::erase_if(accounts_, [](const auto& entry) { return entry.second.use_count() == 1; });
  return accounts_;
}

}  // namespace npulink::daemon
