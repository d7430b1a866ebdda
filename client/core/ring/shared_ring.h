// A session's ring memory and its doorbell.

#ifndef NPULINK_CLIENT_CORE_RING_SHARED_RING_H_
#define NPULINK_CLIENT_CORE_RING_SHARED_RING_H_

#include "absl/status/statusor.h"
#include "proto/base/mapping.h"
#include "proto/base/unique_fd.h"
#include "proto/ipc/ring.h"

namespace npulink::internal {

class SharedRing {
 public:
  // Pages cost memory only once they are used.
  static absl::StatusOr<SharedRing> Create();

  ipc::SessionRing& operator*() const { return *operator->(); }
  ipc::SessionRing* operator->() const {
    return reinterpret_cast<ipc::SessionRing*>(mapping_.data());
  }
  int memory_fd() const { return memory_.get(); }
  int doorbell_fd() const { return doorbell_.get(); }

  // Follows a sequentially consistent store to a counter. Free while the daemon is polling or
  // waking.
  void WakeDaemon() const;

 private:
  SharedRing() = default;

  base::UniqueFd memory_;
  base::UniqueFd doorbell_;
  base::Mapping mapping_;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_RING_SHARED_RING_H_
