// Limits the rate of one kind of log line, and says how many it left out.

#ifndef NPULINK_DAEMON_STATS_LOG_LIMITER_H_
#define NPULINK_DAEMON_STATS_LOG_LIMITER_H_

#include <sys/types.h>

#include <chrono>
#include <map>
#include <string>

#include "driver/runtime/executor.h"
#include "proto/base/mutex.h"

namespace npulink::daemon {

inline constexpr uid_t kNoUser = -1;

// The result is " of user 7", or empty for no user.
std::string OfUser(uid_t user);

// Any thread may use the object. It is destroyed after the control loop has stopped.
class LogLimiter {
 public:
  // The limit is for each user, so that one user's lines do not hide another's.
  static constexpr uint64_t kLinesPerPeriod = 50;
  static constexpr std::chrono::seconds kPeriod{5};

  // `what` is a plural, such as "failed transfers".
  LogLimiter(driver::Executor& control, const char* what) : control_(control), what_(what) {}
  ~LogLimiter() { EndPeriod(); }

  // This counts a line, and says whether to write it.
  bool Admit(uid_t user);

 private:
  void EndPeriod();

  driver::Executor& control_;
  const char* const what_;
  // The timer belongs to the control loop.
  driver::Timer period_;
  base::Mutex mutex_;
  std::map<uid_t, uint64_t> in_period_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_STATS_LOG_LIMITER_H_
