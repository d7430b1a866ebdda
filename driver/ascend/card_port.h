// What one session has on one card's network port.

#ifndef NPULINK_DRIVER_ASCEND_CARD_PORT_H_
#define NPULINK_DRIVER_ASCEND_CARD_PORT_H_

#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "driver/ascend/hixl_link.h"

namespace npulink::driver {

// The vendor's library unregisters memory only when no peer is linked. So each session has a server
// and links of its own, and one that ends cuts no other's.
//
// Only jobs may call it. It lives in a shared_ptr, until its last memory is removed.
class CardPort : public std::enable_shared_from_this<CardPort> {
 public:
  CardPort(std::shared_ptr<const CardLane> lane, std::shared_ptr<VendorContexts> contexts,
           int device)
      : lane_(std::move(lane)), contexts_(std::move(contexts)), device_(device) {}

  void Add(std::byte* start, uint64_t size);
  // When this returns, the port touches the memory no more.
  void Remove(std::byte* start);

  absl::StatusOr<std::string> Grant(absl::Span<const Span> from);
  // A link is made in the background, and bytes are staged until it stands.
  absl::StatusOr<std::shared_ptr<CardLink>> LinkFor(absl::string_view grant);

 private:
  absl::Status Serve() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Listen(uint16_t port) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StopServing() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<const CardLane> lane_;
  const std::shared_ptr<VendorContexts> contexts_;
  const int device_;
  base::Mutex mutex_;
  CardMemories memories_ ABSL_GUARDED_BY(mutex_);
  uint64_t memory_version_ ABSL_GUARDED_BY(mutex_) = 0;
  void* server_ ABSL_GUARDED_BY(mutex_) = nullptr;
  CardGrant header_ ABSL_GUARDED_BY(mutex_);
  CardMemories unserved_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point retry_at_ ABSL_GUARDED_BY(mutex_);
  // The entries go by the other end's server.
  std::map<uint64_t, std::shared_ptr<HixlLink>> links_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_ASCEND_CARD_PORT_H_
