// What the daemon has moved since it started. Nothing leaves it when a link, a session or a peer
// goes, so its counts only grow.

#ifndef NPULINK_DAEMON_STATS_TRANSFER_STATS_H_
#define NPULINK_DAEMON_STATS_TRANSFER_STATS_H_

#include <map>
#include <memory>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "daemon/stats/failure_log.h"
#include "daemon/stats/hand_over_log.h"
#include "daemon/stats/peer_stats.h"
#include "driver/rails/rail.h"
#include "proto/base/mutex.h"

namespace npulink::daemon {

// Any thread may use the object.
class TransferStats {
 public:
  // The limit holds for peers' names, and for rails'. Any further ones share one, whose names are
  // all kOthers.
  static constexpr size_t kMaxNames = 1024;
  static constexpr const char* kOthers = "other";

  struct RailName {
    auto operator<=>(const RailName&) const = default;

    std::string peer;
    std::string transport;
    std::string rail;
  };
  struct RailTotals {
    uint64_t bytes_received = 0;
    uint64_t bytes_sent = 0;
    uint64_t failures = 0;
  };

  // These count at the destination.
  struct CardLane {
    uint64_t bytes = 0;
    uint64_t fallbacks = 0;
    // This says why it last fell back, or why it could not be opened.
    std::string failure;
  };

  TransferStats(driver::Executor& control, uint64_t seed)
      : failures_(control), hand_overs_(control), random_(seed) {}

  // Each end of each lane counts on from a random place. So the id that the two ends use between
  // them is also a name that no other lane, daemon or restart is likely to give.
  uint64_t FirstTransferId(bool dials);

  // Tallies and their names last as long as the statistics.
  PeerStats& Open(const PeerStats::Name& name);
  std::vector<std::pair<const PeerStats::Name&, const PeerStats&>> AllPeerStats() const;

  // What the report counts, now and later, is added to the totals under that name.
  void Follow(const RailName& name, std::shared_ptr<const driver::RailReport> report);
  std::map<RailName, RailTotals> Rails() const;

  CardLane card_lane() const;
  void CountCardBytes(uint64_t bytes);
  // Both log it too.
  void FailCardLane(const absl::Status& cause);
  void FallBackFromCards(const std::string& peer, const absl::Status& cause,
                         driver::Clock::time_point now);

  FailureLog& failures() { return failures_; }
  const FailureLog& failures() const { return failures_; }
  HandOverLog& hand_overs() { return hand_overs_; }
  const HandOverLog& hand_overs() const { return hand_overs_; }

 private:
  struct RailHistory {
    // These are the totals of the reports that nothing counts in any more.
    RailTotals past;
    std::vector<std::shared_ptr<const driver::RailReport>> reports;
  };

  FailureLog failures_;
  HandOverLog hand_overs_;
  mutable base::Mutex mutex_;
  std::mt19937_64 random_ ABSL_GUARDED_BY(mutex_);
  std::map<PeerStats::Name, PeerStats> peers_ ABSL_GUARDED_BY(mutex_);
  std::map<RailName, RailHistory> rails_ ABSL_GUARDED_BY(mutex_);
  CardLane card_lane_ ABSL_GUARDED_BY(mutex_);
  driver::Clock::time_point next_card_warning_ ABSL_GUARDED_BY(mutex_);
};

// One lane's part of the statistics. For one thread at a time.
class LaneStats {
 public:
  LaneStats(TransferStats& stats, std::string peer, std::string transport)
      : stats_(&stats), peer_(std::move(peer)), transport_(std::move(transport)) {}

  uint64_t FirstTransferId(bool dials) const { return stats_->FirstTransferId(dials); }
  PeerStats& StatsOf(uid_t user);
  void CountCardBytes(uint64_t bytes) const { stats_->CountCardBytes(bytes); }
  void FallBackFromCards(const absl::Status& cause, driver::Clock::time_point now) const {
    stats_->FallBackFromCards(peer_, cause, now);
  }
  // Counts and logs it.
  void Fail(const Progress& transfer, const absl::Status& cause, driver::Clock::time_point now);

 private:
  TransferStats* stats_;
  std::string peer_;
  std::string transport_;
  absl::flat_hash_map<uid_t, PeerStats*> peers_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_STATS_TRANSFER_STATS_H_
