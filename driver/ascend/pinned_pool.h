// Pinned host buffers, which are slow to make and so are used again.

#ifndef NPULINK_DRIVER_ASCEND_PINNED_POOL_H_
#define NPULINK_DRIVER_ASCEND_PINNED_POOL_H_

#include <cstddef>
#include <map>
#include <memory>

#include "absl/status/statusor.h"
#include "driver/ascend/vendor_acl.h"
#include "driver/runtime/blocking_pool.h"
#include "proto/base/mutex.h"

namespace npulink::driver {

// Any thread may use the object, which lives in a shared_ptr. It changes the calling thread's
// context.
class PinnedPool : public std::enable_shared_from_this<PinnedPool> {
 public:
  // Buffers are freed on `threads`, since a loop may be the one that drops them.
  PinnedPool(const VendorAcl& acl, std::shared_ptr<BlockingPool> threads)
      : acl_(acl), threads_(std::move(threads)), contexts_(acl) {}
  ~PinnedPool();

  // The buffer goes back when it is dropped.
  absl::StatusOr<std::shared_ptr<std::byte>> Borrow(size_t bytes);

 private:
  absl::StatusOr<void*> Take(size_t size);
  void Return(void* buffer, size_t size);
  void Free(void* buffer);

  const VendorAcl& acl_;
  const std::shared_ptr<BlockingPool> threads_;
  VendorContexts contexts_;
  base::Mutex mutex_;
  // The entries go by size.
  std::multimap<size_t, void*> idle_ ABSL_GUARDED_BY(mutex_);
  size_t idle_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t lent_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_ASCEND_PINNED_POOL_H_
