// What one tenant holds of each resource, against its quotas.

#ifndef NPULINK_DAEMON_TENANT_ACCOUNT_H_
#define NPULINK_DAEMON_TENANT_ACCOUNT_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace npulink::daemon {

enum class Quota : uint8_t { kMemory, kAllocations, kChannels, kStreams, kRequests, kSessions };

// Their keys in the settings file, in the order above.
inline constexpr auto kQuotaNames = std::to_array<absl::string_view>(
    {"memory", "allocations", "channels", "streams", "requests", "sessions"});
// Small enough that no sum of it overflows.
inline constexpr uint64_t kUnlimited = uint64_t{1} << 60;

// The limits are in that order too.
using Limits = std::array<uint64_t, kQuotaNames.size()>;

// A user whom the settings put in no tenant is one alone, named by the user's id.
bool IsLoneUser(absl::string_view tenant);
// "user 1000" or "tenant serving".
std::string DescribeTenant(absl::string_view tenant);

class Account;

// An amount that goes back to its account when this is destroyed.
class Charge {
 public:
  Charge() = default;

 private:
  friend class Account;
  struct Refund {
    void operator()(Account* account);

    std::shared_ptr<Account> keep_alive;
    Quota quota;
    uint64_t amount;
  };

  Charge(Account* account, Refund refund) : held_(account, std::move(refund)) {}

  std::unique_ptr<Account, Refund> held_;
};

// Any thread may use the object, which lives in a shared_ptr. Each refusal is kResourceExhausted.
class Account : public std::enable_shared_from_this<Account> {
 public:
  Account(std::string tenant, const Limits& limits) : tenant_(std::move(tenant)) { Limit(limits); }

  // Nothing is taken away from a tenant that is above them.
  void Limit(const Limits& limits);
  uint64_t limit(Quota quota) const { return Of(quota).limit.load(std::memory_order_relaxed); }
  uint64_t used(Quota quota) const { return Of(quota).used.load(std::memory_order_relaxed); }

  absl::StatusOr<Charge> Take(Quota quota, uint64_t amount = 1);

  // This is for things too many or too short-lived to carry a Charge each.
  bool TryAdd(Quota quota, uint64_t amount = 1) {
    std::atomic<uint64_t>& count = Of(quota).used;
    uint64_t before = count.load(std::memory_order_relaxed);
    while (Fits(quota, before, amount)) {
      if (count.compare_exchange_weak(before, before + amount, std::memory_order_relaxed)) {
        return true;
      }
    }
    return false;
  }
  void Subtract(Quota quota, uint64_t amount = 1) {
    Of(quota).used.fetch_sub(amount, std::memory_order_relaxed);
  }
  absl::Status Refusal(Quota quota, uint64_t amount = 1) const;

  // TryAdd in two steps, for a resource that only one thread takes.
  absl::Status CheckRoom(Quota quota, uint64_t amount = 1) const;
  void Add(Quota quota) { Of(quota).used.fetch_add(1, std::memory_order_relaxed); }

 private:
  struct Entry {
    std::atomic<uint64_t> limit = 0;
    std::atomic<uint64_t> used = 0;
  };

  Entry& Of(Quota quota) { return entries_[static_cast<size_t>(quota)]; }
  const Entry& Of(Quota quota) const { return entries_[static_cast<size_t>(quota)]; }
  bool Fits(Quota quota, uint64_t held, uint64_t amount) const {
    return amount <= kUnlimited && held + amount <= limit(quota);
  }

  const std::string tenant_;
  std::array<Entry, kQuotaNames.size()> entries_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TENANT_ACCOUNT_H_
