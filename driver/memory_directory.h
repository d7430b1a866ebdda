// The clients' memory that the daemon has mapped, for transports that must register it with a NIC.

#ifndef NPULINK_DRIVER_MEMORY_DIRECTORY_H_
#define NPULINK_DRIVER_MEMORY_DIRECTORY_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "driver/device.h"
#include "proto/base/mutex.h"

namespace npulink::driver {

// Any thread may use the object. Each memory is registered at most once with each registrar.
class MemoryDirectory {
 public:
  struct Registration {
    uint32_t local_key = 0;
    uint32_t remote_key = 0;
    // Dropping it deregisters the memory.
    std::shared_ptr<void> handle;
  };

  class Registrar {
   public:
    virtual ~Registrar() = default;
    // Any thread may call this. It may block.
    virtual absl::StatusOr<Registration> Register(std::byte* data, size_t bytes) = 0;
  };

  // Keeps one memory mapped and registered.
  struct Lease {
    bool Covers(const Span& span) const { return span.memory == memory.get(); }

    std::shared_ptr<DeviceMemory> memory;
    uint32_t local_key = 0;
    uint32_t remote_key = 0;
  };

  // Memory that is surely used is registered ahead, with every registrar that there is or comes.
  enum class Use : uint8_t { kMaybe, kSurely };
  using Background = std::function<void(absl::AnyInvocable<void()>)>;

  // Registering takes long, so it is done by `background`, which ends before this object does.
  // `warn` hears there why a registration failed.
  MemoryDirectory(Background background, std::function<void(const absl::Status&)> warn)
      : background_(std::move(background)), warn_(std::move(warn)) {}

  // When the memory has been imported. This does not keep it alive.
  void Add(const std::shared_ptr<DeviceMemory>& memory, size_t bytes, Use use = Use::kMaybe);
  // When some of it is registered for transfers, and so is surely used.
  void Warm(const DeviceMemory& memory);
  // When its last holder has gone, just before it is unmapped. On a background thread too.
  void Remove(const DeviceMemory& memory);

  void Attach(std::shared_ptr<Registrar> registrar);
  // Once none of its leases is left.
  void Detach(const Registrar& registrar);

  // The result is empty until the memory is registered. This has that done, if it was not tried.
  std::optional<Lease> Find(Registrar& registrar, const DeviceMemory* memory);

 private:
  struct Entry {
    std::weak_ptr<DeviceMemory> memory;
    size_t bytes = 0;
    Use use = Use::kMaybe;

    // Without a handle while the attempt runs, and after it has failed.
    std::map<const Registrar*, Registration> registrations;
  };

  // Has the memory registered in the background, unless that was tried.
  void Request(const Registrar& registrar, const DeviceMemory* memory);
  void Register(const Registrar* wanted, const DeviceMemory* memory);
  std::shared_ptr<Registrar> Attached(const Registrar* registrar) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Background background_;
  const std::function<void(const absl::Status&)> warn_;
  base::Mutex mutex_;
  std::map<const DeviceMemory*, Entry> entries_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::shared_ptr<Registrar>> registrars_ ABSL_GUARDED_BY(mutex_);
  // Tried again when other memory has made room.
  std::vector<std::pair<const DeviceMemory*, const Registrar*>> failed_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_MEMORY_DIRECTORY_H_
