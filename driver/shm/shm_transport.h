// The lane from a daemon to itself. It is its own other end, and the device back end copies.

#ifndef NPULINK_DRIVER_SHM_SHM_TRANSPORT_H_
#define NPULINK_DRIVER_SHM_SHM_TRANSPORT_H_

#include <memory>

#include "absl/status/statusor.h"
#include "driver/transport.h"

namespace npulink::driver {

absl::StatusOr<std::unique_ptr<Transport>> OpenShmTransport(const TransportContext& context);

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_SHM_SHM_TRANSPORT_H_
