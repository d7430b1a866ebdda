// Host DRAM as device memory.

#ifndef NPULINK_DRIVER_HOST_HOST_DEVICE_H_
#define NPULINK_DRIVER_HOST_HOST_DEVICE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "driver/device.h"

namespace npulink::driver {

absl::StatusOr<std::unique_ptr<Device>> OpenHostDevice(const DeviceOptions& options);

// Another back end may use this for the host memory within its own jobs. It keeps no state.
DeviceContext& HostContext();

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_HOST_HOST_DEVICE_H_
