// Counts, logs and remembers the links that could not be made.

#ifndef NPULINK_DAEMON_LINK_LINK_FAILURES_H_
#define NPULINK_DAEMON_LINK_LINK_FAILURES_H_

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "daemon/link/batch.h"
#include "daemon/stats/log_limiter.h"
#include "daemon/stats/reason.h"

namespace npulink::daemon {

// The object lives on the control loop.
class LinkFailures {
 public:
  struct Failure {
    driver::Clock::time_point ended;
    absl::Status cause;
  };
  // The key is a user, and the name or the cluster id that they tried.
  using Latest = std::map<std::pair<uid_t, std::string>, Failure>;
  using Totals = std::array<uint64_t, kFailureReasons.size()>;

  static constexpr size_t kRemembered = 1024;

  explicit LinkFailures(driver::Executor& control) : control_(control) {}

  // A success withdraws the target's failure, since programs retry until their peer has started.
  void Record(uid_t user, uint32_t session, const LinkTarget& target, const absl::Status& result);

  const Totals& totals() const { return totals_; }
  const Latest& latest() const { return latest_; }

 private:
  driver::Executor& control_;
  LogLimiter limiter_{control_, "failed links"};
  Totals totals_{};
  Latest latest_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_LINK_LINK_FAILURES_H_
