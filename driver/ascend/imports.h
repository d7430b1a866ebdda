// The device memory that the daemon has imported.

#ifndef NPULINK_DRIVER_ASCEND_IMPORTS_H_
#define NPULINK_DRIVER_ASCEND_IMPORTS_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "driver/ascend/vendor_acl.h"
#include "driver/device.h"
#include "proto/base/mutex.h"

namespace npulink::driver {

// Any thread may use the object, which lives in a shared_ptr.
class Imports : public std::enable_shared_from_this<Imports> {
 public:
  // This says where some device memory is. Valid for as long as the memory is held.
  struct Place {
    // The runtime's id.
    int device = 0;
    // The memory was imported in these. Null for host memory.
    VendorContexts* contexts = nullptr;
  };

  explicit Imports(const VendorAcl& acl) : acl_(acl) {}

  // The key is closed before the result's destructor returns.
  absl::StatusOr<std::unique_ptr<DeviceMemory>> Open(std::shared_ptr<VendorContexts> contexts,
                                                     int device, const std::string& key,
                                                     uint64_t size);
  // The memory, unless it is null, must have come from this back end.
  static Place PlaceOf(const DeviceMemory* memory);

 private:
  class Memory;

  absl::Status Enter(const std::byte* start, uint64_t size);

  const VendorAcl& acl_;
  base::Mutex mutex_;
  std::set<std::string> keys_ ABSL_GUARDED_BY(mutex_);
  std::map<uintptr_t, uint64_t> sizes_by_address_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_ASCEND_IMPORTS_H_
