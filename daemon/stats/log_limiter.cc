#include "daemon/stats/log_limiter.h"

#include <utility>

#include "daemon/process/log.h"

namespace npulink::daemon {

std::string OfUser(uid_t user) { return user == kNoUser ? "" : absl::StrCat(" of user ", user); }

bool LogLimiter::Admit(uid_t user) {
  const base::Lock lock(mutex_);
  if (in_period_.empty()) {
    control_.Post([this] { period_ = control_.After(kPeriod, [this] { EndPeriod(); }); });
  }
  return ++in_period_[user] <= kLinesPerPeriod;
}

void LogLimiter::EndPeriod() {
  base::Lock lock(mutex_);
  const std::map<uid_t, uint64_t> counts = std::exchange(in_period_, {});
  lock.unlock();
  for (const auto& [user, count] : counts) {
    if (count <= kLinesPerPeriod) continue;
    Log(Level::kWarning, "left out ", count - kLinesPerPeriod, " more ", what_, OfUser(user),
        "; the limit is ", kLinesPerPeriod, " lines in ", kPeriod.count(), " s");
  }
}

}  // namespace npulink::daemon
