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
#include "driver/ascend/card_port.h"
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
    // This is null without the card lane.
    CardPort* port = nullptr;
  };

  explicit Imports(const VendorAcl& acl) : acl_(acl) {}

  // This comes before any import.
  void UseCardLane(std::shared_ptr<const CardLane> lane) { card_lane_ = std::move(lane); }
  bool has_card_lane() const { return card_lane_ != nullptr; }

  // The import is closed before the result's destructor returns.
  absl::StatusOr<std::unique_ptr<DeviceMemory>> Open(std::shared_ptr<VendorContexts> contexts,
                                                     const KeyedImport& wanted);
  // The memory, unless it is null, must have come from this back end.
  static Place PlaceOf(const DeviceMemory* memory);

 private:
  class Memory;

  // Tensors share mappings, and a process imports each once.
  struct Handle {
    void* imported = nullptr;
    size_t maps = 0;
    uint32_t user = 0;
    // The runtime admits the daemon to a handle for good, and never says who exported it. So the
    // handle stays its first user's for as long as that session lasts.
    std::weak_ptr<VendorContexts> session;
  };

  absl::Status Enter(const std::byte* start, uint64_t size);
  absl::StatusOr<Handle> Hold(uint64_t shareable, const std::shared_ptr<VendorContexts>& contexts,
                              int device, uint32_t user);
  void Drop(uint64_t shareable);
  std::shared_ptr<CardPort> PortOf(const std::shared_ptr<VendorContexts>& contexts, int device);

  const VendorAcl& acl_;
  std::shared_ptr<const CardLane> card_lane_;
  // This is held over the runtime's calls on handles.
  base::Mutex handles_mutex_;
  std::map<uint64_t, Handle> handles_ ABSL_GUARDED_BY(handles_mutex_);
  size_t handles_after_sweep_ ABSL_GUARDED_BY(handles_mutex_) = 0;
  base::Mutex mutex_;
  std::map<std::pair<const VendorContexts*, int>, std::weak_ptr<CardPort>> ports_
      ABSL_GUARDED_BY(mutex_);

  std::set<std::string> keys_ ABSL_GUARDED_BY(mutex_);
  std::map<uintptr_t, uint64_t> sizes_by_address_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_ASCEND_IMPORTS_H_
