// Lanes over one TCP connection each.

#ifndef NPULINK_DRIVER_TCP_TCP_TRANSPORT_H_
#define NPULINK_DRIVER_TCP_TCP_TRANSPORT_H_

#include <memory>

#include "absl/status/statusor.h"
#include "driver/transport.h"

namespace npulink::driver {

absl::StatusOr<std::unique_ptr<Transport>> OpenTcpTransport(const TransportContext& context);

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_TCP_TCP_TRANSPORT_H_
