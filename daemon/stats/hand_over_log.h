// Counts the hand-overs that have ended, logs those that failed, and remembers the latest.

#ifndef NPULINK_DAEMON_STATS_HAND_OVER_LOG_H_
#define NPULINK_DAEMON_STATS_HAND_OVER_LOG_H_

#include <array>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "daemon/stats/peer_stats.h"
#include "npulink/v1/operator.pb.h"
#include "proto/base/mutex.h"

namespace npulink::daemon {

// This is one end of a hand-over, as an operator sees it.
struct HandOver {
  // The result has its ages as of `now`.
  v1::HandOverInfo At(driver::Clock::time_point now) const;

  v1::HandOverInfo info;
  driver::Clock::time_point began;
  // This counts only once `info` has an outcome.
  driver::Clock::time_point ended;
};

// Hand-overs expire where transfers time out.
inline const char* OutcomeName(Reason reason) {
  return reason == Reason::kTimeout ? "expired" : NameOf(reason);
}

// Any thread may use the object. It is destroyed after the control loop has stopped.
class HandOverLog {
 public:
  static constexpr size_t kRememberedDone = 256;
  static constexpr size_t kRememberedFailed = 1024;
  // Any further users share the totals of kNoUser.
  static constexpr size_t kMaxTotals = 512;

  struct Totals {
    Durations done;
    std::array<uint64_t, kFailureReasons.size()> failures{};
  };
  // The key is a user and a role.
  using AllTotals = std::map<std::pair<uid_t, std::string>, Totals>;

  explicit HandOverLog(driver::Executor& control) : limiter_(control, "failed hand-overs") {}

  // Nothing else may change the hand-over from now on.
  void Add(std::shared_ptr<HandOver> hand_over, const absl::Status& outcome,
           driver::Clock::time_point now);
  // They come newest first.
  std::vector<std::shared_ptr<const HandOver>> Latest() const;
  AllTotals totals() const;

 private:
  LogLimiter limiter_;
  mutable base::Mutex mutex_;
  AllTotals totals_ ABSL_GUARDED_BY(mutex_);
  // These are apart, so that a busy node's successes do not push its failures out.
  std::deque<std::shared_ptr<const HandOver>> done_ ABSL_GUARDED_BY(mutex_);
  std::deque<std::shared_ptr<const HandOver>> failed_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_STATS_HAND_OVER_LOG_H_
