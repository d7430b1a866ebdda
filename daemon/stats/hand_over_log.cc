#include "daemon/stats/hand_over_log.h"

#include <algorithm>

#include "daemon/process/log.h"
#include "proto/base/text.h"
#include "proto/ipc/ring.h"

namespace npulink::daemon {

v1::HandOverInfo HandOver::At(driver::Clock::time_point now) const {
  v1::HandOverInfo shown = info;
  const driver::Clock::time_point end = info.outcome().empty() ? now : ended;
  shown.set_age_ms(MillisecondsOf(end - began));
  shown.set_ago_ms(MillisecondsOf(now - end));
  return shown;
}

void HandOverLog::Add(std::shared_ptr<HandOver> hand_over, const absl::Status& outcome,
                      driver::Clock::time_point now) {
  v1::HandOverInfo& info = hand_over->info;
  const Reason reason = ReasonOf(outcome);
  hand_over->ended = now;
  info.set_outcome(outcome.ok() ? "done" : OutcomeName(reason));
  // The text may be a peer's, and of any length.
  info.set_detail(base::Printable(outcome.message().substr(0, ipc::kErrorTextBytes)));

  Level level = reason == Reason::kCancelled ? Level::kInfo : Level::kWarning;
  if (outcome.ok()) level = Level::kDebug;
  if (level >= log_level && (outcome.ok() || limiter_.Admit(info.uid()))) {
    Log(level, info.role(), " '", info.key(), "'", OfUser(info.uid()), ", session ", info.session(),
        ", ended as ", info.outcome(), " after ", MillisecondsOf(now - hand_over->began), " ms",
        outcome.ok() ? "" : ": ", info.detail());
  }

  const base::Lock lock(mutex_);
  AllTotals::key_type whose(info.uid(), info.role());
  if (totals_.size() >= kMaxTotals && !totals_.contains(whose)) whose.first = kNoUser;
  Totals& totals = totals_[whose];
  if (outcome.ok()) {
    totals.done.Add(now - hand_over->began);
  } else {
    ++totals.failures[static_cast<size_t>(reason)];
  }
  (outcome.ok() ? done_ : failed_).push_front(std::move(hand_over));
  if (done_.size() > kRememberedDone) done_.pop_back();
  if (failed_.size() > kRememberedFailed) failed_.pop_back();
}

std::vector<std::shared_ptr<const HandOver>> HandOverLog::Latest() const {
  base::Lock lock(mutex_);
  std::vector<std::shared_ptr<const HandOver>> all(done_.begin(), done_.end());
  all.insert(all.end(), failed_.begin(), failed_.end());
  lock.unlock();
  std::ranges::stable_sort(all, std::greater(), &HandOver::ended);
  return all;
}

HandOverLog::AllTotals HandOverLog::totals() const {
  const base::Lock lock(mutex_);
  return totals_;
}

}  // namespace npulink::daemon
