#include "daemon/link/link_failures.h"

#include <algorithm>

#include "daemon/process/log.h"
#include "proto/ipc/ring.h"

namespace npulink::daemon {

void LinkFailures::Record(uid_t user, uint32_t session, const LinkTarget& target,
                          const absl::Status& result) {
  // A name is the client's text and a cause may be a peer's, so both may have any length.
  const std::pair key(user, target.ToString().substr(0, ipc::kErrorTextBytes));
  if (result.ok() || absl::IsAlreadyExists(result)) {
    latest_.erase(key);
    return;
  }
  const absl::Status cause(result.code(), result.message().substr(0, ipc::kErrorTextBytes));
  ++totals_[static_cast<size_t>(ReasonOf(cause))];
  const bool cancelled = absl::IsCancelled(cause);
  if (limiter_.Admit(user)) {
    Log(cancelled ? Level::kInfo : Level::kWarning, "session ", session, OfUser(user),
        " failed to link to ", key.second, ": ", cause.message());
  }
  if (cancelled) return;
  if (latest_.size() == kRemembered && !latest_.contains(key)) {
    latest_.erase(
        std::ranges::min_element(latest_, {}, [](const auto& one) { return one.second.ended; }));
  }
  latest_[key] = {control_.Now(), cause};
}

}  // namespace npulink::daemon
