// Lanes over reliable RoCE v2 queue pairs, through libibverbs.

#ifndef NPULINK_DRIVER_ROCE_ROCE_TRANSPORT_H_
#define NPULINK_DRIVER_ROCE_ROCE_TRANSPORT_H_

#include <memory>

#include "absl/status/statusor.h"
#include "driver/transport.h"

namespace npulink::driver {

// It opens no device until an address is prepared.
absl::StatusOr<std::unique_ptr<Transport>> OpenRoceTransport(const TransportContext& context);

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_ROCE_ROCE_TRANSPORT_H_
