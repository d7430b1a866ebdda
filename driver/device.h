// The back end that owns a node's devices. Every method may be called from any thread.

#ifndef NPULINK_DRIVER_DEVICE_H_
#define NPULINK_DRIVER_DEVICE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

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
  // Readies some of it for its first use. It may block, and changes no byte.
  virtual void Prefault(std::byte* /*start*/, size_t /*bytes*/) const {}
};

class Device {
 public:
  virtual ~Device() = default;

  virtual uint64_t Capacity(int physical_id) const = 0;
  // The size of the pool that all devices draw on, if they share one.
  virtual std::optional<uint64_t> SharedCapacity() const = 0;

  // `physical_id` is -1 for host memory. The descriptor comes from a client and is not trusted.
  virtual absl::StatusOr<std::unique_ptr<DeviceMemory>> Import(int physical_id,
                                                               ipc::UniqueFd descriptor,
                                                               uint64_t size) = 0;

  // Blocks until the bytes are in place. Both lists hold the same number of bytes.
  virtual absl::Status Copy(absl::Span<const iovec> to, absl::Span<const iovec> from) = 0;
  // Blocks until every byte has the value.
  virtual absl::Status Fill(absl::Span<const iovec> to, uint8_t value) = 0;
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_DEVICE_H_
