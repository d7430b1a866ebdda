#include "daemon/stats/failure_log.h"

#include <utility>

#include "daemon/process/log.h"
#include "proto/ipc/ring.h"

namespace npulink::daemon {
namespace {

void LogFailure(const FailureLog::Failure& failure) {
  const Progress& transfer = failure.transfer;
  Log(absl::IsCancelled(failure.cause) ? Level::kInfo : Level::kWarning, "transfer ",
      TransferName(transfer.id), OfUser(transfer.user), " failed (", NameOf(transfer.direction),
      ", link ", transfer.channel, ", peer ", failure.peer, ", ", failure.transport, ", ",
      transfer.bytes_done, " of ", transfer.bytes_total, " bytes in ",
      MillisecondsOf(failure.ended - transfer.began), " ms): ", failure.cause.message());
}

}  // namespace

void FailureLog::Add(Failure failure) {
  // The text may be a peer's, and of any length.
  failure.cause = {failure.cause.code(), failure.cause.message().substr(0, ipc::kErrorTextBytes)};
  if (limiter_.Admit(failure.transfer.user)) LogFailure(failure);
  const base::Lock lock(mutex_);
  latest_.push_front(std::move(failure));
  if (latest_.size() > kRemembered) latest_.pop_back();
}

std::vector<FailureLog::Failure> FailureLog::Latest() const {
  const base::Lock lock(mutex_);
  return {latest_.begin(), latest_.end()};
}

}  // namespace npulink::daemon
