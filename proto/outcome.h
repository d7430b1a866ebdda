// Carries an absl::Status inside a message.

#ifndef NPULINK_PROTO_OUTCOME_H_
#define NPULINK_PROTO_OUTCOME_H_

#include "absl/status/status.h"
#include "npulink/v1/common.pb.h"

namespace npulink {

v1::Outcome ToOutcome(const absl::Status& status);
absl::Status FromOutcome(const v1::Outcome& outcome);

}  // namespace npulink

#endif  // NPULINK_PROTO_OUTCOME_H_
