#include "client/core/ring/shared_ring.h"

#include <sys/eventfd.h>
#include <sys/mman.h>

#include <cerrno>

#include "proto/base/status_macros.h"

namespace npulink::internal {

absl::StatusOr<SharedRing> SharedRing::Create() {
  constexpr size_t kBytes = sizeof(ipc::SessionRing);
  SharedRing ring;
  ASSIGN_OR_RETURN(ring.memory_, base::CreateSealedMemory("npulink-ring", kBytes));
  ASSIGN_OR_RETURN(ring.mapping_, base::Mapping::OfSealedMemory(ring.memory_.get(), kBytes));
  if (madvise(ring.mapping_.data(), kBytes, MADV_DONTFORK) != 0) {
    return absl::ErrnoToStatus(errno, "cannot keep the task ring from child processes");
  }
  ring.doorbell_.reset(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!ring.doorbell_.valid()) return absl::ErrnoToStatus(errno, "cannot create a doorbell");
  return ring;
}

void SharedRing::WakeDaemon() const {
  std::atomic<uint32_t>& polling = (*this)->daemon_polling;
  if (polling.load() == 0 && polling.exchange(1) == 0) eventfd_write(doorbell_.get(), 1);
}

}  // namespace npulink::internal
