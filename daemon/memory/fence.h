// How memory and channels are taken away from the work that uses them.
//
// Work holds what it uses by shared_ptr for as long as it may touch memory. To take something away,
// its owner revokes it and drops it. The work notices and lets go, and the last to do so releases
// the fence. So a fence that has fired cannot be wrong.

#ifndef NPULINK_DAEMON_MEMORY_FENCE_H_
#define NPULINK_DAEMON_MEMORY_FENCE_H_

#include <atomic>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "driver/runtime/executor.h"

namespace npulink::daemon {

// This is null if nobody waits.
using Fence = std::shared_ptr<void>;

// Posts `fenced` when the last copy is dropped, on whichever thread.
inline Fence MakeFence(driver::Executor& executor, driver::Callback fenced) {
  struct Latch {
    Latch(driver::Executor& on, driver::Callback call) : executor(on), callback(std::move(call)) {}
    ~Latch() { executor.Post(std::move(callback)); }

    driver::Executor& executor;
    driver::Callback callback;
  };
  return std::make_shared<Latch>(executor, std::move(fenced));
}

class Revocable {
 public:
  // Only one thread may call this. The first reason stays, and every fence is held until
  // destruction.
  void Revoke(absl::Status reason, Fence fence = nullptr) {
    if (fences_ == nullptr) {
      fences_ = std::move(fence);
    } else if (fence != nullptr) {
      fences_ = std::make_shared<std::pair<Fence, Fence>>(std::move(fences_), std::move(fence));
    }
    if (revoked()) return;
    reason_ = std::move(reason);
    revoked_ = true;
  }

  bool revoked() const { return revoked_; }
  // This may be called only once it is revoked.
  const absl::Status& reason() const { return reason_; }

 private:
  Fence fences_;
  absl::Status reason_;
  std::atomic<bool> revoked_ = false;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_MEMORY_FENCE_H_
