// The back end that owns a node's devices. Every method may be called from any thread.

#ifndef NPULINK_DRIVER_DEVICE_H_
#define NPULINK_DRIVER_DEVICE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "driver/spans.h"
#include "proto/ipc/unique_fd.h"

namespace npulink::driver {

// A client's memory as the daemon sees it, for as long as this object lives.
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;
  virtual std::byte* data() const = 0;
  // If not, data() is good only for arithmetic and for the Device's Copy and Fill.
  virtual bool addressable() const { return true; }
  // Readies some of it for its first use. It may block, and changes no byte.
  virtual void Prefault(std::byte* /*start*/, size_t /*bytes*/) const {}
};

// What a runtime says of the real devices that it drives.
struct Hardware {
  std::string soc_name;
  std::vector<int> physical_ids;
  // Whom clients must allow to import their memory.
  int32_t importer_id = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  // Null if the devices are whatever the cluster description says.
  virtual const Hardware* hardware() const { return nullptr; }
  // The same back end, with runtime contexts of its own, so that no fault in them halts another's
  // work. Null if there are no such contexts.
  virtual std::shared_ptr<Device> Isolate() { return nullptr; }

  virtual uint64_t Capacity(int physical_id) const = 0;
  // The size of the pool that all devices draw on, if they share one.
  virtual std::optional<uint64_t> SharedCapacity() const = 0;

  // `physical_id` is -1 for host memory. The descriptor comes from a client and is not trusted.
  virtual absl::StatusOr<std::unique_ptr<DeviceMemory>> Import(int physical_id,
                                                               ipc::UniqueFd descriptor,
                                                               uint64_t size) = 0;
  // The same for memory that a client has exported with its runtime. The import is closed when the
  // result's destructor returns.
  virtual absl::StatusOr<std::unique_ptr<DeviceMemory>> ImportByKey(int /*physical_id*/,
                                                                    const std::string& /*key*/,
                                                                    uint64_t /*size*/) {
    return absl::InvalidArgumentError("this driver takes no memory by IPC key");
  }

  // Host memory that suits copies to and from memory that is not addressable.
  virtual absl::StatusOr<std::shared_ptr<std::byte>> BorrowHostBuffer(size_t /*bytes*/) {
    return absl::UnimplementedError("all of this driver's memory is addressable");
  }

  // Blocks until the bytes are in place. Both lists hold the same number of bytes.
  virtual absl::Status Copy(absl::Span<const iovec> to, absl::Span<const iovec> from) = 0;
  // Blocks until every byte has the value.
  virtual absl::Status Fill(absl::Span<const iovec> to, uint8_t value) = 0;
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_DEVICE_H_
