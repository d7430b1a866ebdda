// Pinned host memory, through which card memory is staged.

#ifndef NPULINK_DRIVER_ASCEND_PINNED_POOL_H_
#define NPULINK_DRIVER_ASCEND_PINNED_POOL_H_

#include <cstddef>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "driver/ascend/vendor_acl.h"
#include "driver/device.h"
#include "proto/base/mutex.h"

namespace npulink::driver {

// Buffers are cut from one slab, which a NIC registers once. A further slab is added when all is
// lent, since two nodes that both waited for a buffer could wait for each other.
//
// Any thread may use the object, which lives in a shared_ptr.
class PinnedPool : public std::enable_shared_from_this<PinnedPool> {
 public:
  static constexpr size_t kLargestBuffer = 2 << 20;

  explicit PinnedPool(const VendorAcl& acl) : acl_(acl), contexts_(acl) {}

  // These two may change the calling thread's context.
  absl::Status Grow();
  absl::StatusOr<HostBuffer> Borrow(size_t bytes);

  // The directory must last for as long as buffers are borrowed.
  void ListIn(MemoryDirectory& directory);
  static bool Holds(const Span& span);

 private:
  class Slab;

  std::optional<HostBuffer> Take(size_t bytes);

  const VendorAcl& acl_;
  VendorContexts contexts_;
  // Pinning a slab takes long, and loops that return buffers must not wait for it.
  base::Mutex growing_;
  base::Mutex mutex_;
  MemoryDirectory* directory_ ABSL_GUARDED_BY(mutex_) = nullptr;
  std::vector<std::shared_ptr<Slab>> slabs_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_ASCEND_PINNED_POOL_H_
