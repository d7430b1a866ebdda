// The device memory that the daemon has imported, by which it tells device pointers from others.

#ifndef NPULINK_DRIVER_ASCEND_IMPORTS_H_
#define NPULINK_DRIVER_ASCEND_IMPORTS_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <string>

#include "absl/status/statusor.h"
#include "driver/device.h"
#include "proto/ipc/vendor_acl.h"

namespace npulink::driver {

// Thread-safe, and lives in a shared_ptr.
class Imports : public std::enable_shared_from_this<Imports> {
 public:
  // Where some device memory is. Valid for as long as the memory is held.
  struct Place {
    // The runtime's id.
    int device = 0;
    // Those that it was imported in. Null for host memory.
    ipc::VendorContexts* contexts = nullptr;
  };

  explicit Imports(const ipc::VendorAcl& acl) : acl_(acl) {}

  // The key is closed before the result's destructor returns.
  absl::StatusOr<std::unique_ptr<DeviceMemory>> Open(std::shared_ptr<ipc::VendorContexts> contexts,
                                                     int device, const std::string& key,
                                                     uint64_t size);
  Place Find(const void* address) const;

 private:
  class Memory;

  struct Entry {
    uint64_t size = 0;
    Place place;
  };

  absl::Status Enter(const std::byte* start, const Entry& entry);

  const ipc::VendorAcl& acl_;
  mutable std::shared_mutex mutex_;  // Guards the rest.
  std::set<std::string> keys_;
  // By address.
  std::map<uintptr_t, Entry> entries_;
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_ASCEND_IMPORTS_H_
