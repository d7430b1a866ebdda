// How a call at a desk is answered.

#ifndef NPULINK_DAEMON_DESK_ANSWER_H_
#define NPULINK_DAEMON_DESK_ANSWER_H_

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "npulink/v1/call.pb.h"

namespace npulink::daemon {

// Call it at most once, from any thread. It does nothing if the caller has hung up.
using Answer = absl::AnyInvocable<void(const absl::StatusOr<v1::Reply>&)>;

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_DESK_ANSWER_H_
