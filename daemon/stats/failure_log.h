// Logs failed transfers at a limited rate, and remembers the latest.

#ifndef NPULINK_DAEMON_STATS_FAILURE_LOG_H_
#define NPULINK_DAEMON_STATS_FAILURE_LOG_H_

#include <chrono>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "daemon/stats/peer_stats.h"
#include "proto/base/mutex.h"

namespace npulink::daemon {

// Any thread may use the object. It is destroyed after the control loop has stopped.
class FailureLog {
 public:
  // The limit is for each user, so that one user's failures do not hide another's.
  static constexpr uint64_t kLinesPerPeriod = 50;
  static constexpr std::chrono::seconds kPeriod{5};
  static constexpr size_t kRemembered = 256;

  struct Failure {
    Progress transfer;
    std::string peer;
    std::string transport;
    absl::Status cause;
    driver::Clock::time_point ended;
  };

  explicit FailureLog(driver::Executor& control) : control_(control) {}
  ~FailureLog() { EndPeriod(); }

  void Add(Failure failure);
  // The failures come newest first.
  std::vector<Failure> Latest() const;

 private:
  void EndPeriod();

  driver::Executor& control_;
  // Belongs to the control loop.
  driver::Timer period_;

  mutable base::Mutex mutex_;
  std::map<uid_t, uint64_t> in_period_ ABSL_GUARDED_BY(mutex_);
  std::deque<Failure> latest_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_STATS_FAILURE_LOG_H_
