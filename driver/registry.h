// The back ends, by name.

#ifndef NPULINK_DRIVER_REGISTRY_H_
#define NPULINK_DRIVER_REGISTRY_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "driver/device.h"
#include "driver/event_loop.h"
#include "driver/memory_directory.h"
#include "driver/transport.h"
#include "driver/worker_pool.h"

namespace npulink::driver {

struct NetworkOptions {
  using IsTrusted = std::function<bool(const std::string& ip)>;

  // Those that may be listened on, in the order in which to try them. 0 is the kernel's choice.
  std::vector<uint16_t> ports = {0};
  uint8_t roce_traffic_class = 0;
  uint8_t roce_service_level = 0;
  // Whether an address is on a network where payload may go in the clear. Any thread may ask.
  IsTrusted is_trusted = [](const std::string&) { return false; };
};

// What it refers to outlives the transport.
struct TransportContext {
  // The loop on which the transport is created and destroyed, for its own sockets and timers.
  EventLoop& loop;
  Device& device;
  WorkerPool& workers;
  MemoryDirectory& memory;
  NetworkOptions network;
};

// An error says why the back end cannot run here, or lists the known names.
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(absl::string_view name);
absl::StatusOr<std::unique_ptr<Transport>> OpenTransport(absl::string_view name,
                                                         const TransportContext& context);

// Opens nothing.
absl::Status CheckDeviceName(absl::string_view name);
std::vector<std::string> TransportNames();

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_REGISTRY_H_
