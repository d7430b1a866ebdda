#include "daemon/stats/failure_log.h"

#include <utility>

#include "daemon/process/log.h"
#include "proto/ipc/ring.h"

namespace npulink::daemon {
namespace {

std::string OfUser(uid_t user) { return user == kNoUser ? "" : absl::StrCat(" of user ", user); }

void LogFailure(const FailureLog::Failure& failure) {
  const Progress& transfer = failure.transfer;
  Log(absl::IsCancelled(failure.cause) ? Level::kInfo : Level::kWarning, "transfer ",
      TransferName(transfer.id), OfUser(transfer.user), " failed (", NameOf(transfer.direction),
      ", link ", transfer.channel, ", peer ", failure.peer, ", ", failure.transport, ", ",
      transfer.bytes_done, " of ", transfer.bytes_total, " bytes in ",
      (failure.ended - transfer.began) / std::chrono::milliseconds(1),
      " ms): ", failure.cause.message());
}

}  // namespace

void FailureLog::Add(Failure failure) {
  // The text may be a peer's, and of any length.
  failure.cause = {failure.cause.code(), failure.cause.message().substr(0, ipc::kErrorTextBytes)};
  base::Lock lock(mutex_);
  if (in_period_.empty()) {
    control_.Post([this] { period_ = control_.After(kPeriod, [this] { EndPeriod(); }); });
  }
  const bool logged = ++in_period_[failure.transfer.user] <= kLinesPerPeriod;
  latest_.push_front(failure);
  if (latest_.size() > kRemembered) latest_.pop_back();
  lock.unlock();
  if (logged) LogFailure(failure);
}

std::vector<FailureLog::Failure> FailureLog::Latest() const {
  const base::Lock lock(mutex_);
  return {latest_.begin(), latest_.end()};
}

void FailureLog::EndPeriod() {
  base::Lock lock(mutex_);
  const std::map<uid_t, uint64_t> counts = std::exchange(in_period_, {});
  lock.unlock();
  for (const auto& [user, count] : counts) {
    if (count <= kLinesPerPeriod) continue;
    Log(Level::kWarning, "left out ", count - kLinesPerPeriod, " more failed transfers",
        OfUser(user), "; the limit is ", kLinesPerPeriod, " lines in ", kPeriod.count(), " s");
  }
}

}  // namespace npulink::daemon
