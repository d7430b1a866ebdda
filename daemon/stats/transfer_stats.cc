#include "daemon/stats/transfer_stats.h"
#include "daemon/process/log.h"
#include "proto/base/text.h"

namespace npulink::daemon {
namespace {

template <typename Name, typename Value>
Value& EntryOrOthers(std::map<Name, Value>& entries, const Name& name, const Name& others) {
  return entries[entries.size() < TransferStats::kMaxNames || entries.contains(name) ? name
                                                                                     : others];
}

void AddReport(const driver::RailReport& report, TransferStats::RailTotals& totals) {
  totals.bytes_received += report.bytes_received;
  totals.bytes_sent += report.bytes_sent;
  totals.failures += report.health().failures;
}

}  // namespace

uint64_t TransferStats::FirstTransferId(bool dials) {
  constexpr uint64_t kPlaces = uint64_t{1} << 46;
  const base::Lock lock(mutex_);
  return 2 * (random_() % kPlaces) + (dials ? 1 : 0);
}

PeerStats& TransferStats::Open(const PeerStats::Name& name) {
  const base::Lock lock(mutex_);
  return EntryOrOthers(peers_, name, {kOthers, kOthers, kNoUser});
}

std::vector<std::pair<const PeerStats::Name&, const PeerStats&>> TransferStats::AllPeerStats()
    const {
  const base::Lock lock(mutex_);
  return {peers_.begin(), peers_.end()};
}

void TransferStats::Follow(const RailName& name, std::shared_ptr<const driver::RailReport> report) {
  const base::Lock lock(mutex_);
  RailHistory& history = EntryOrOthers(rails_, name, {kOthers, kOthers, kOthers});
  std::erase_if(history.reports, [&history](const auto& old) {
    if (old.use_count() > 1) return false;
    AddReport(*old, history.past);
    return true;
  });
  history.reports.push_back(std::move(report));
}

std::map<TransferStats::RailName, TransferStats::RailTotals> TransferStats::Rails() const {
  const base::Lock lock(mutex_);
  std::map<RailName, RailTotals> all;
  for (const auto& [name, history] : rails_) {
    RailTotals& totals = all[name] = history.past;
    for (const auto& report : history.reports) AddReport(*report, totals);
  }
  return all;
}

TransferStats::CardLane TransferStats::card_lane() const {
  const base::Lock lock(mutex_);
  return card_lane_;
}

void TransferStats::CountCardBytes(uint64_t bytes) {
  const base::Lock lock(mutex_);
  card_lane_.bytes += bytes;
}

void TransferStats::FailCardLane(const absl::Status& cause) {
  Log(Level::kWarning,
      "the card lane cannot be used, so card memory is staged through the host: ", cause.message());
  const base::Lock lock(mutex_);
  card_lane_.failure = base::Printable(cause.message());
}

void TransferStats::FallBackFromCards(const std::string& peer, const absl::Status& cause,
                                      driver::Clock::time_point now) {
  constexpr std::chrono::seconds kWarningPause{10};
  const std::string failure =
      base::Printable(absl::StrCat("from node ", peer, ": ", cause.message().substr(0, 1000)));
  base::Lock lock(mutex_);
  ++card_lane_.fallbacks;
  card_lane_.failure = failure;
  if (now < next_card_warning_) return;
  next_card_warning_ = now + kWarningPause;
  lock.unlock();
  Log(Level::kWarning, "a transfer left the card lane, and is staged through the host; ", failure);
}

PeerStats& LaneStats::StatsOf(uid_t user) {
  PeerStats*& found = peers_[user];
  if (found == nullptr) found = &stats_->Open({peer_, transport_, user});
  return *found;
}

void LaneStats::Fail(const Progress& transfer, const absl::Status& cause,
                     driver::Clock::time_point now) {
  StatsOf(transfer.user).CountFailure(cause);
  stats_->failures().Add({transfer, peer_, transport_, cause, now});
}

}  // namespace npulink::daemon
