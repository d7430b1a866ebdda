// Which device each thread works on. LLM-DataDist selects one for ACL, so they share this state.

#ifndef NPULINK_CLIENT_CANN_COMMON_CURRENT_DEVICE_H_
#define NPULINK_CLIENT_CANN_COMMON_CURRENT_DEVICE_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace npulink::cann {

// kInvalidArgument if the node has no such device.
absl::Status CheckDevice(int device);

// Makes the device's default context current in this thread and adds a reference, which the process
// shares. An unknown device is kInvalidArgument.
absl::Status SelectDevice(int device);

// That of this thread's context, or kFailedPrecondition if it has none.
absl::StatusOr<int> CurrentDevice();

}  // namespace npulink::cann

#endif  // NPULINK_CLIENT_CANN_COMMON_CURRENT_DEVICE_H_
