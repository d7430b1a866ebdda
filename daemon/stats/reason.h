// Why work failed, in the few classes that metrics and reports count.

#ifndef NPULINK_DAEMON_STATS_REASON_H_
#define NPULINK_DAEMON_STATS_REASON_H_

#include <array>
#include <cstdint>

#include "absl/status/status.h"

namespace npulink::daemon {

enum class Reason : uint8_t {
  kTimeout,
  kCancelled,
  kPeerGone,
  kUnreachable,
  kRefused,
  kExhausted,
  kDamaged,
  kInternal
};
inline constexpr std::array kFailureReasons = {"timeout", "cancelled", "peer_gone", "unreachable",
                                               "refused", "exhausted", "damaged",   "internal"};
inline const char* NameOf(Reason reason) { return kFailureReasons[static_cast<size_t>(reason)]; }

Reason ReasonOf(const absl::Status& failure);
// This is the error for a checksum that does not match.
absl::Status Damaged(absl::string_view what);
// The application is told `failure`, and this daemon counts it for the reason of `cause`.
absl::Status CausedBy(absl::Status failure, const absl::Status& cause);

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_STATS_REASON_H_
