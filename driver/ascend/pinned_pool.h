// Pinned host buffers, which are slow to make and so are used again.

#ifndef NPULINK_DRIVER_ASCEND_PINNED_POOL_H_
#define NPULINK_DRIVER_ASCEND_PINNED_POOL_H_

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>

#include "absl/status/statusor.h"
#include "proto/ipc/vendor_acl.h"

namespace npulink::driver {

// Thread-safe, and lives in a shared_ptr. It changes the calling thread's context.
class PinnedPool : public std::enable_shared_from_this<PinnedPool> {
 public:
  explicit PinnedPool(const ipc::VendorAcl& acl) : acl_(acl), contexts_(acl) {}
  ~PinnedPool();

  // The buffer goes back when it is dropped.
  absl::StatusOr<std::shared_ptr<std::byte>> Borrow(size_t bytes);

 private:
  absl::StatusOr<void*> Take(size_t size);
  void Return(void* buffer, size_t size);
  void Free(void* buffer);

  const ipc::VendorAcl& acl_;
  ipc::VendorContexts contexts_;
  std::mutex mutex_;  // Guards the rest.
  // By size.
  std::multimap<size_t, void*> idle_;
  size_t idle_bytes_ = 0;
  size_t lent_bytes_ = 0;
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_ASCEND_PINNED_POOL_H_
