// The clients' memory that the daemon has mapped, for transports that must register it with a NIC.

#ifndef NPULINK_DRIVER_MEMORY_DIRECTORY_H_
#define NPULINK_DRIVER_MEMORY_DIRECTORY_H_

#include <cstddef>
#include <memory>

#include "driver/device.h"

namespace npulink::driver {

// Thread-safe.
class MemoryDirectory {
 public:
  // When the memory has been imported. This does not keep it alive.
  void Add(const std::shared_ptr<DeviceMemory>& /*memory*/, size_t /*bytes*/) {}
  // When some of it is registered for transfers. On a background thread, so it may block.
  void Warm(const std::shared_ptr<DeviceMemory>& /*memory*/) {}
  // When its last holder has gone, just before it is unmapped. On a background thread too.
  void Remove(const DeviceMemory& /*memory*/) {}
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_MEMORY_DIRECTORY_H_
