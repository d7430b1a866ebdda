// Logs failed transfers at a limited rate, and remembers the latest.

#ifndef NPULINK_DAEMON_STATS_FAILURE_LOG_H_
#define NPULINK_DAEMON_STATS_FAILURE_LOG_H_

#include <deque>
#include <string>
#include <vector>

#include "daemon/stats/peer_stats.h"
#include "proto/base/mutex.h"

namespace npulink::daemon {

// Any thread may use the object. It is destroyed after the control loop has stopped.
class FailureLog {
 public:
  static constexpr size_t kRemembered = 256;

  struct Failure {
    Progress transfer;
    std::string peer;
    std::string transport;
    absl::Status cause;
    driver::Clock::time_point ended;
  };

  explicit FailureLog(driver::Executor& control) : limiter_(control, "failed transfers") {}

  void Add(Failure failure);
  // The failures come newest first.
  std::vector<Failure> Latest() const;

 private:
  LogLimiter limiter_;
  mutable base::Mutex mutex_;
  std::deque<Failure> latest_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_STATS_FAILURE_LOG_H_
