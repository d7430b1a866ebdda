#include "daemon/transfer/ledger.h"

namespace npulink::daemon {
namespace {

template <typename Name, typename Value>
Value& EntryOrOthers(std::map<Name, Value>& entries, const Name& name, const Name& others) {
  return entries[entries.size() < Ledger::kMaxNames || entries.contains(name) ? name : others];
}

void AddReport(const driver::RailReport& report, Ledger::RailTotals& totals) {
  totals.bytes_received += report.bytes_received;
  totals.bytes_sent += report.bytes_sent;
  totals.failures += report.health().failures;
}

}  // namespace

uint64_t Ledger::FirstTransferId(bool dials) {
  constexpr uint64_t kPlaces = uint64_t{1} << 46;
  const std::lock_guard lock(mutex_);
  return 2 * (random_() % kPlaces) + (dials ? 1 : 0);
}

Tally& Ledger::Open(const Tally::Name& name) {
  const std::lock_guard lock(mutex_);
  return EntryOrOthers(tallies_, name, {kOthers, kOthers, kNoUser});
}

std::vector<std::pair<const Tally::Name&, const Tally&>> Ledger::Tallies() const {
  const std::lock_guard lock(mutex_);
  return {tallies_.begin(), tallies_.end()};
}

void Ledger::Follow(const RailName& name, std::shared_ptr<const driver::RailReport> report) {
  const std::lock_guard lock(mutex_);
  RailHistory& history = EntryOrOthers(rails_, name, {kOthers, kOthers, kOthers});
  std::erase_if(history.reports, [&history](const auto& old) {
    if (old.use_count() > 1) return false;
    AddReport(*old, history.past);
    return true;
  });
  history.reports.push_back(std::move(report));
}

std::map<Ledger::RailName, Ledger::RailTotals> Ledger::Rails() const {
  const std::lock_guard lock(mutex_);
  std::map<RailName, RailTotals> all;
  for (const auto& [name, history] : rails_) {
    RailTotals& totals = all[name] = history.past;
    for (const auto& report : history.reports) AddReport(*report, totals);
  }
  return all;
}

Tally& Meter::TallyOf(uid_t user) {
  Tally*& tally = tallies_[user];
  if (tally == nullptr) tally = &ledger_->Open({peer_, transport_, user});
  return *tally;
}

void Meter::Fail(const Progress& transfer, const absl::Status& cause,
                 driver::Clock::time_point now) {
  TallyOf(transfer.user).CountFailure(cause);
  ledger_->failures().Add({transfer, peer_, transport_, cause, now});
}

}  // namespace npulink::daemon
