// The back ends, by name.

#ifndef NPULINK_DRIVER_REGISTRY_REGISTRY_H_
#define NPULINK_DRIVER_REGISTRY_REGISTRY_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "driver/device.h"
#include "driver/transport.h"

namespace npulink::driver {

// An error says why the back end cannot run here, or lists the known names.
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(absl::string_view name,
                                                   const DeviceOptions& options = {});
absl::StatusOr<std::unique_ptr<Transport>> OpenTransport(absl::string_view name,
                                                         const TransportContext& context);

// Opens nothing.
absl::Status CheckDeviceName(absl::string_view name);
std::vector<std::string> TransportNames();

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_REGISTRY_REGISTRY_H_
