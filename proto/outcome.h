// Carries an absl::Status inside a message.

#ifndef NPULINK_PROTO_OUTCOME_H_
#define NPULINK_PROTO_OUTCOME_H_

#include "absl/status/status.h"
#include "npulink/v1/common.pb.h"

namespace npulink {

// The trailing metadata that marks an error as the daemon's own answer. gRPC gives the same codes
// for a daemon that is lost or silent.
inline constexpr char kAnsweredKey[] = "npulink-answered";

v1::Outcome ToOutcome(const absl::Status& status);
absl::Status FromOutcome(const v1::Outcome& outcome);

}  // namespace npulink

#endif  // NPULINK_PROTO_OUTCOME_H_
