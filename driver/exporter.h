// The client's half of a device back end: how a process shares memory with its daemon.
//
// Devices go by the node's ids throughout, and -1 stands for host memory.

#ifndef NPULINK_DRIVER_EXPORTER_H_
#define NPULINK_DRIVER_EXPORTER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/base/unique_fd.h"

namespace npulink::driver {

struct DeviceRange {
  int device = -1;
  uint64_t address = 0;
  uint64_t length = 0;
};

// The daemon can import this memory while the object lives, and is to let go of it first.
struct SharedMemory : DeviceRange {
  virtual ~SharedMemory() = default;

  // It has one of the two. The CPU cannot address memory that has a key.
  base::UniqueFd memfd;
  std::string key;
};

struct ExporterOptions {
  // These are the node's devices, by id.
  std::map<int, int> physical_ids;
  // The daemon's runtime knows the daemon by this id.
  int importer_id = 0;
};

// Every method may be called from any thread.
class Exporter {
 public:
  virtual ~Exporter() = default;

  // Makes new memory of at least that size, which is a whole number of pages.
  virtual absl::StatusOr<std::unique_ptr<SharedMemory>> Create(int device, size_t bytes) = 0;

  // If the range is device memory that the application got elsewhere, this gives what to export for
  // it. The range's device is a guess, for a runtime that cannot tell.
  virtual absl::StatusOr<std::optional<DeviceRange>> Find(const DeviceRange& /*range*/) {
    return std::nullopt;
  }
  // The result may begin earlier and end later.
  virtual absl::StatusOr<std::unique_ptr<SharedMemory>> Export(const DeviceRange& /*memory*/) {
    return absl::UnimplementedError("this driver exports no device memory");
  }

  // These follow a restart of the daemon. The second lets the new one import memory that has a key.
  virtual void SetImporter(int /*importer_id*/) {}
  virtual absl::Status Readmit(const SharedMemory& /*memory*/) { return absl::OkStatus(); }

  // Gives the physical ids of this process's devices 0, 1 and so on, if a runtime numbers them.
  virtual std::optional<std::vector<int>> PhysicalIds() const { return std::nullopt; }
  // Such a runtime also keeps each thread's current device, by those numbers.
  virtual absl::Status SelectDevice(int /*own_id*/) { return absl::OkStatus(); }
  virtual std::optional<int> CurrentDevice() const { return std::nullopt; }
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_EXPORTER_H_
