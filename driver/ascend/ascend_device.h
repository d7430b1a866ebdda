// Ascend NPUs, through the vendor's ACL runtime. docs/ascend.md describes it.

#ifndef NPULINK_DRIVER_ASCEND_ASCEND_DEVICE_H_
#define NPULINK_DRIVER_ASCEND_ASCEND_DEVICE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "driver/device.h"

namespace npulink::driver {

absl::StatusOr<std::unique_ptr<Device>> OpenAscendDevice(const DeviceOptions& options);

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_ASCEND_ASCEND_DEVICE_H_
