// How this process shares memory with its daemon, which depends on the daemon's driver.

#ifndef NPULINK_CLIENT_CORE_MEMORY_SHARING_H_
#define NPULINK_CLIENT_CORE_MEMORY_SHARING_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "npulink/selection.h"
#include "npulink/session.h"
#include "proto/ipc/unique_fd.h"

namespace npulink::internal {

// Devices go by the node's ids throughout.
struct DeviceRange {
  int device = kHostMemory;
  Range range;
};

// Memory that the daemon can import while this lives. The daemon is to let go of it first.
struct SharedMemory : DeviceRange {
  virtual ~SharedMemory() = default;

  // It has one of the two. With a key, the CPU cannot address it.
  ipc::UniqueFd memfd;
  std::string key;
};

// This one shares sealed memfds, which is all that the host driver needs. Thread-safe.
class MemorySharing {
 public:
  virtual ~MemorySharing() = default;

  // New memory of at least that size, which is a whole number of pages.
  virtual absl::StatusOr<std::unique_ptr<SharedMemory>> Create(int device, size_t bytes);

  // If the range is device memory that the application got elsewhere, what to export for it.
  // `likely_device` is for a runtime that cannot tell.
  virtual absl::StatusOr<std::optional<DeviceRange>> Find(Range /*range*/, int /*likely_device*/) {
    return std::nullopt;
  }
  virtual absl::StatusOr<std::unique_ptr<SharedMemory>> Export(const DeviceRange& /*memory*/) {
    return absl::UnimplementedError("this driver exports no device memory");
  }

  // The daemon has restarted. The second lets the new one import memory that has a key.
  virtual void SetImporter(int /*importer_id*/) {}
  virtual absl::Status Readmit(const SharedMemory& /*memory*/) { return absl::OkStatus(); }

  // Those of this process's devices 0, 1 and so on, if a runtime of its own numbers them.
  virtual std::optional<std::vector<int>> PhysicalIds() const { return std::nullopt; }
};

// `importer_id` is what the daemon's runtime calls the daemon.
std::unique_ptr<MemorySharing> SharingFor(const std::string& driver,
                                          const std::vector<DeviceInfo>& of_node, int importer_id);

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_MEMORY_SHARING_H_
