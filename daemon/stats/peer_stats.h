// What one user has moved with one peer, and is moving now. It counts the transfers that have
// bytes, so calls and signals, which may rightly wait for long, are not in it.

#ifndef NPULINK_DAEMON_STATS_PEER_STATS_H_
#define NPULINK_DAEMON_STATS_PEER_STATS_H_

#include <sys/types.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <list>
#include <numeric>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "daemon/stats/log_limiter.h"
#include "daemon/stats/reason.h"
#include "driver/runtime/executor.h"
#include "proto/base/mutex.h"

namespace npulink::daemon {

// A copy stays within one session.
enum class Direction : uint8_t { kIn, kOut, kCopy };
inline constexpr std::array kDirectionNames = {"in", "out", "copy"};
inline const char* NameOf(Direction way) { return kDirectionNames[static_cast<size_t>(way)]; }

// The upper bounds of the classes that durations are counted in. A last class has no bound.
inline constexpr auto kDurationBoundsUs =
    std::to_array<int64_t>({25, 100, 250, 1'000, 2'500, 10'000, 25'000, 100'000, 250'000, 1'000'000,
                            2'500'000, 10'000'000});

inline uint64_t MillisecondsOf(driver::Clock::duration span) {
  return std::max<int64_t>(span / std::chrono::milliseconds(1), 0);
}

struct Durations {
  void Add(driver::Clock::duration took);
  uint64_t count() const { return std::reduce(classes.begin(), classes.end()); }

  std::array<uint64_t, kDurationBoundsUs.size() + 1> classes{};
  driver::Clock::duration sum{};
};

// The name is as errors, logs and reports show it.
std::string TransferName(uint64_t id);

// This is one end of a transfer, at some moment.
struct Progress {
  uint64_t id = 0;
  // This is 0 for a copy.
  uint64_t channel = 0;
  uint32_t session = 0;
  uid_t user = kNoUser;
  Direction direction = Direction::kIn;
  uint64_t bytes_total = 0;
  uint64_t bytes_done = 0;
  driver::Clock::time_point began;
  driver::Clock::time_point last_progress;
};

// Any thread may use the object. Its lock is never held across anything that can block, so it can
// be read while the loop that counts in it is stuck.
class PeerStats {
 public:
  struct Name {
    auto operator<=>(const Name&) const = default;

    std::string peer;
    std::string transport;
    uid_t user = kNoUser;
  };

  struct Totals {
    struct Way {
      uint64_t bytes = 0;
      // These are the durations of the transfers that succeeded.
      Durations durations;
    };

    std::array<Way, kDirectionNames.size()> ways;
    std::array<uint64_t, kFailureReasons.size()> failures{};
  };

  // A transfer's place in the statistics, for as long as this lives. For one thread.
  class Entry {
   public:
    Entry(PeerStats& peer_stats, const Progress& start);
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry();

    void Advance(uint64_t bytes, driver::Clock::time_point now);
    // Counts the transfer as done.
    void Succeed(driver::Clock::time_point now);

    const Progress& progress() const { return *place_; }

   private:
    PeerStats& peer_stats_;
    std::list<Progress>::iterator place_;
  };

  void CountFailure(const absl::Status& failure);
  Totals totals() const;
  // They come oldest first. `visit` runs under the lock.
  void ForEachInFlight(absl::FunctionRef<void(const Progress&)> visit) const;

 private:
  mutable base::Mutex mutex_;
  Totals totals_ ABSL_GUARDED_BY(mutex_);
  std::list<Progress> in_flight_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_STATS_PEER_STATS_H_
