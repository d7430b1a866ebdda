#include "daemon/transfer/tally.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace npulink::daemon {

size_t ReasonOf(const absl::Status& failure) {
  const auto named = [](absl::string_view reason) -> size_t {
    return std::find(kFailureReasons.begin(), kFailureReasons.end(), reason) -
           kFailureReasons.begin();
  };
  using enum absl::StatusCode;
  switch (failure.code()) {
    case kDeadlineExceeded:
      return named("timeout");
    case kCancelled:
      return named("cancelled");
    case kAborted:
      return named("peer_gone");
    case kUnavailable:
      return named("unreachable");
    case kInvalidArgument:
    case kNotFound:
    case kOutOfRange:
    case kFailedPrecondition:
    case kPermissionDenied:
      return named("refused");
    case kResourceExhausted:
      return named("exhausted");
    case kDataLoss:
      return named("damaged");
    default:
      return named("internal");
  }
}

std::string TransferName(uint64_t id) { return absl::StrCat(absl::Hex(id, absl::kZeroPad12)); }

Tally::Entry::Entry(Tally& tally, const Progress& start) : tally_(tally) {
  const std::lock_guard lock(tally_.mutex_);
  place_ = tally_.in_flight_.insert(tally_.in_flight_.end(), start);
}

Tally::Entry::~Entry() {
  const std::lock_guard lock(tally_.mutex_);
  tally_.in_flight_.erase(place_);
}

void Tally::Entry::Advance(uint64_t bytes, driver::Clock::time_point now) {
  const std::lock_guard lock(tally_.mutex_);
  tally_.totals_.ways[static_cast<size_t>(place_->direction)].bytes += bytes;
  // A source sends a chunk again if its rail fails.
  place_->bytes_done = std::min(place_->bytes_done + bytes, place_->bytes_total);
  place_->last_progress = now;
}

void Tally::Entry::Succeed(driver::Clock::time_point now) {
  const driver::Clock::duration took = now - place_->began;
  const auto* const bound = std::ranges::lower_bound(
      kDurationBoundsUs, std::chrono::ceil<std::chrono::microseconds>(took).count());
  const std::lock_guard lock(tally_.mutex_);
  Totals::Way& way = tally_.totals_.ways[static_cast<size_t>(place_->direction)];
  ++way.durations[bound - kDurationBoundsUs.begin()];
  way.time += took;
}

void Tally::CountFailure(const absl::Status& failure) {
  const std::lock_guard lock(mutex_);
  ++totals_.failures[ReasonOf(failure)];
}

Tally::Totals Tally::totals() const {
  const std::lock_guard lock(mutex_);
  return totals_;
}

void Tally::ForEachInFlight(absl::FunctionRef<void(const Progress&)> visit) const {
  const std::lock_guard lock(mutex_);
  for (const Progress& transfer : in_flight_) visit(transfer);
}

}  // namespace npulink::daemon
