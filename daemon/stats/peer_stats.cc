#include "daemon/stats/peer_stats.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace npulink::daemon {

void Durations::Add(driver::Clock::duration took) {
  const auto* const bound = std::ranges::lower_bound(
      kDurationBoundsUs, std::chrono::ceil<std::chrono::microseconds>(took).count());
  ++classes[bound - kDurationBoundsUs.begin()];
  sum += took;
}

std::string TransferName(uint64_t id) { return absl::StrCat(absl::Hex(id, absl::kZeroPad12)); }

PeerStats::Entry::Entry(PeerStats& peer_stats, const Progress& start) : peer_stats_(peer_stats) {
  const base::Lock lock(peer_stats_.mutex_);
  place_ = peer_stats_.in_flight_.insert(peer_stats_.in_flight_.end(), start);
}

PeerStats::Entry::~Entry() {
  const base::Lock lock(peer_stats_.mutex_);
  peer_stats_.in_flight_.erase(place_);
}

void PeerStats::Entry::Advance(uint64_t bytes, driver::Clock::time_point now) {
  const base::Lock lock(peer_stats_.mutex_);
  peer_stats_.totals_.ways[static_cast<size_t>(place_->direction)].bytes += bytes;
  // A source sends a chunk again if its rail fails.
  place_->bytes_done = std::min(place_->bytes_done + bytes, place_->bytes_total);
  place_->last_progress = now;
}

void PeerStats::Entry::Succeed(driver::Clock::time_point now) {
  const base::Lock lock(peer_stats_.mutex_);
  peer_stats_.totals_.ways[static_cast<size_t>(place_->direction)].durations.Add(now -
                                                                                 place_->began);
}

void PeerStats::CountFailure(const absl::Status& failure) {
  const base::Lock lock(mutex_);
  ++totals_.failures[static_cast<size_t>(ReasonOf(failure))];
}

PeerStats::Totals PeerStats::totals() const {
  const base::Lock lock(mutex_);
  return totals_;
}

void PeerStats::ForEachInFlight(absl::FunctionRef<void(const Progress&)> visit) const {
  const base::Lock lock(mutex_);
  for (const Progress& transfer : in_flight_) visit(transfer);
}

}  // namespace npulink::daemon
