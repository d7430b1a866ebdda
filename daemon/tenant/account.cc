#include "daemon/tenant/account.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "config/text.h"
#include "proto/base/text.h"

namespace npulink::daemon {

bool IsLoneUser(absl::string_view tenant) {
  return !tenant.empty() && absl::ascii_isdigit(tenant.front());
}

std::string DescribeTenant(absl::string_view tenant) {
  return absl::StrCat(IsLoneUser(tenant) ? "user " : "tenant ", base::Abridge(tenant));
}

void Charge::Refund::operator()(Account* account) { account->Subtract(quota, amount); }

void Account::Limit(const Limits& limits) {
  for (size_t i = 0; i < limits.size(); ++i) entries_[i].limit = limits[i];
}

absl::StatusOr<Charge> Account::Take(Quota quota, uint64_t amount) {
  if (!TryAdd(quota, amount)) return Refusal(quota, amount);
  return Charge(this, {shared_from_this(), quota, amount});
}

absl::Status Account::CheckRoom(Quota quota, uint64_t amount) const {
  return Fits(quota, used(quota), amount) ? absl::OkStatus() : Refusal(quota, amount);
}

absl::Status Account::Refusal(Quota quota, uint64_t amount) const {
  const absl::string_view name = kQuotaNames[static_cast<size_t>(quota)];
  return absl::ResourceExhaustedError(
      absl::StrCat("over the ", name, " quota: ", DescribeTenant(tenant_), " uses ", used(quota),
                   " of ", limit(quota), quota == Quota::kMemory ? " bytes" : "", " and asks for ",
                   amount, " more; use less, or raise ",
                   IsLoneUser(tenant_) ? "" : absl::StrCat("tenants.", tenant_, "."), "quotas.",
                   name, " in npulinkd's settings"));
}

}  // namespace npulink::daemon
