// One piece of a client's memory that the daemon has imported.

#ifndef NPULINK_DAEMON_SESSION_SEGMENT_H_
#define NPULINK_DAEMON_SESSION_SEGMENT_H_

#include <memory>

#include "daemon/memory/devices.h"
#include "daemon/tenant/account.h"
#include "daemon/transfer/session_resources.h"
#include "npulink/v1/session.pb.h"

namespace npulink::daemon {

// Regions and transfers may hold a segment after its session has let go, and it counts against the
// tenant until they do. Any thread may drop it.
class Segment {
 public:
  struct Importer {
    Devices& devices;
    Account& account;
    const SessionResources& session;
  };

  static absl::StatusOr<std::shared_ptr<Segment>> ByDescriptor(const Importer& importer,
                                                               const v1::Segment& wanted,
                                                               base::UniqueFd descriptor);
  static absl::StatusOr<std::shared_ptr<Segment>> ByKey(const Importer& importer,
                                                        const v1::Segment& wanted,
                                                        driver::DeviceContext& context);

  driver::DeviceMemory& memory() const { return *memory_; }
  uint64_t size() const { return size_; }
  // A client may close a key only after the daemon has closed its import.
  void HoldUntilClosed(Fence fence) {
    if (!memory_->addressable()) fence_ = std::move(fence);
  }

 private:
  absl::Status Charge(Account& account, uint64_t size);

  // The members go in the opposite order, so the fence is the last.
  Fence fence_;
  daemon::Charge bytes_;
  daemon::Charge allocation_;
  uint64_t size_ = 0;
  std::shared_ptr<driver::DeviceMemory> memory_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_SESSION_SEGMENT_H_
