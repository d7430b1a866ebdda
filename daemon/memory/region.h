// Memory that tasks may touch.

#ifndef NPULINK_DAEMON_MEMORY_REGION_H_
#define NPULINK_DAEMON_MEMORY_REGION_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "daemon/memory/fence.h"
#include "driver/device.h"

namespace npulink::daemon {

// Its fields never change once it is shared.
struct Region : Revocable {
  bool Contains(uint64_t start, uint64_t bytes) const {
    return start >= address && bytes <= length && start - address <= length - bytes;
  }

  uint64_t id = 0;
  uint32_t endpoint = 0;
  // The address is in the client's address space.
  uint64_t address = 0;
  uint64_t length = 0;
  // Both are null for private memory, which only the client can reach.
  std::shared_ptr<driver::DeviceMemory> segment;
  std::byte* data = nullptr;
  // This says whether `data` is a device pointer, which only the device back end may follow.
  bool opaque = false;
  // This says whether peers are kept from it. Its own endpoint may still move bytes into it and out
  // of it.
  bool local_only = false;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_MEMORY_REGION_H_
