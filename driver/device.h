// The daemon's half of the back end that owns a node's devices. exporter.h has the client's half.

#ifndef NPULINK_DRIVER_DEVICE_H_
#define NPULINK_DRIVER_DEVICE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "driver/card_lane.h"
#include "driver/spans.h"
#include "proto/base/unique_fd.h"

namespace npulink::driver {

// The daemon sees a client's memory through this, for as long as the object lives.
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;

  virtual std::byte* data() const = 0;
  // If it is not addressable, data() is good only for arithmetic and for a DeviceContext.
  virtual bool addressable() const { return true; }
  // This much of it was part of other imports already, and so takes no more of its device.
  virtual uint64_t shared_bytes() const { return 0; }
  // Readies some of it for its first use. The call may block, and changes no byte.
  virtual void Prefault(std::byte* /*start*/, size_t /*bytes*/) const {}
};

// A runtime says this of the real devices that it drives.
struct Hardware {
  std::string soc_name;
  std::vector<int> physical_ids;
  // Clients must allow this id to import their memory.
  int32_t importer_id = 0;
};

// A client has exported this memory with its runtime.
struct KeyedImport {
  int physical_id = 0;
  std::string key;
  uint64_t size = 0;
  // No other user gets the same memory.
  uint32_t user = 0;
};

// The memory is the buffer's for as long as `hold` lives. Any thread may drop that.
struct HostBuffer {
  Span span;
  std::shared_ptr<void> hold;
};

class MemoryDirectory;

// These are the calls that block. Only a job of Device::Submit can make them, so no loop does.
class DeviceContext {
 public:
  virtual ~DeviceContext() = default;

  // Both return when the whole batch is in place. The lists of a copy hold equally many bytes.
  virtual absl::Status Copy(absl::Span<const Span> to, absl::Span<const Span> from) = 0;
  virtual absl::Status Fill(absl::Span<const Span> to, uint8_t value) = 0;

  // The buffer suits copies to and from memory that is not addressable. It has 2 MiB at most.
  virtual absl::StatusOr<HostBuffer> BorrowHostBuffer(size_t /*bytes*/) {
    return absl::UnimplementedError("all of this driver's memory is addressable");
  }

  // The result's destructor closes the import, and so must run in a job too.
  virtual absl::StatusOr<std::unique_ptr<DeviceMemory>> ImportByKey(const KeyedImport& /*wanted*/) {
    return absl::InvalidArgumentError("this driver takes no memory by IPC key");
  }

  // These are the two ends of the card lane.
  virtual absl::StatusOr<std::string> Grant(absl::Span<const Span> /*from*/) {
    return absl::AbortedError("this driver has no cards");
  }
  virtual absl::StatusOr<std::shared_ptr<CardLink>> LinkFor(absl::string_view /*grant*/,
                                                            absl::Span<const Span> /*to*/) {
    return absl::AbortedError("this driver has no cards");
  }
};

struct DeviceOptions {
  // These threads copy host memory. With none, each job runs where it is submitted.
  int copy_threads = 0;
};

// Every method may be called from any thread, and none blocks but Stop.
class Device {
 public:
  struct Work {
    // Owners take fair turns, and one whose device has stalled holds up no other.
    uint64_t owner = 0;
    uint64_t bytes = 0;
    // This says that the job calls the device's runtime, as for memory that is not addressable.
    bool on_device = false;
  };
  using Job = absl::AnyInvocable<void(DeviceContext&)>;

  virtual ~Device() = default;

  // The result is null if the devices are whatever the cluster description says.
  virtual const Hardware* hardware() const { return nullptr; }
  // Gives the same back end with runtime contexts of its own, so that no fault in them halts
  // another's work. The result is null if there are no such contexts.
  virtual std::shared_ptr<Device> Isolate() { return nullptr; }

  // These two come before any job. The first lets transports register the host buffers.
  virtual void ListBuffersIn(MemoryDirectory& /*directory*/) {}
  virtual absl::Status OpenCardLane(const CardLaneOptions& /*options*/) {
    return absl::FailedPreconditionError("only the ascend driver has cards");
  }
  virtual bool has_card_lane() const { return false; }

  virtual uint64_t Capacity(int physical_id) const = 0;
  // This is the size of the pool that all devices draw on, if they share one.
  virtual std::optional<uint64_t> SharedCapacity() const = 0;

  // `physical_id` is -1 for host memory. The descriptor comes from a client and is not trusted.
  virtual absl::StatusOr<std::unique_ptr<DeviceMemory>> Import(int physical_id,
                                                               base::UniqueFd descriptor,
                                                               uint64_t size) = 0;

  // Runs and destroys the job on a thread of the back end, from where it reports back by itself. A
  // job on a few bytes of host memory may run inside this call, since a wake-up would take longer.
  virtual void Submit(const Work& work, Job job) = 0;
  // Finishes the jobs of the back end and of all its views. Later ones run inside Submit.
  virtual void Stop() = 0;
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_DEVICE_H_
