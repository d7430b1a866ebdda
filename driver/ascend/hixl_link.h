// One connection of the card lane, at the end that reads.

#ifndef NPULINK_DRIVER_ASCEND_HIXL_LINK_H_
#define NPULINK_DRIVER_ASCEND_HIXL_LINK_H_

#include <array>
#include <atomic>
#include <map>
#include <memory>

#include "absl/status/statusor.h"
#include "driver/ascend/vendor_hixl.h"
#include "driver/card_lane.h"
#include "driver/runtime/blocking_pool.h"
#include "driver/runtime/executor.h"
#include "proto/base/mutex.h"

namespace npulink::driver {

// All of a daemon's ports and links share this.
struct CardLane {
  absl::StatusOr<VendorHixl::Endpoint> EndpointOf(int device) const;

  const VendorAcl& acl;
  VendorHixl hixl;
  CardLaneOptions options;
  std::shared_ptr<BlockingPool> threads;
};

// A grant is this and then its pieces, all little-endian.
struct CardGrant {
  struct Piece {
    uint64_t address = 0;
    uint64_t bytes = 0;
  };

  static absl::StatusOr<CardGrant> Take(absl::string_view& grant);

  // Each server has a new one, at random.
  uint64_t server = 0;
  // This counts the server's registrations. A client sees only those from before it connected.
  uint32_t registrations = 0;
  uint32_t port = 0;
  std::array<char, 48> host_ip{};
  VendorHixl::Endpoint card;
};

// These are sizes, by address.
using CardMemories = std::map<std::byte*, uint64_t>;

// Its port closes it before any of its memory goes, and the contexts last that long.
class HixlLink final : public CardLink {
 public:
  // What has failed is not tried again for this long.
  static constexpr std::chrono::seconds kPause{30};

  HixlLink(const CardLane& lane, VendorContexts& contexts, int device, const CardGrant& server,
           uint64_t memory_version)
      : lane_(lane),
        contexts_(contexts),
        device_(device),
        server_(server),
        memory_version_(memory_version) {}

  // Both block.
  void Connect(const CardMemories& memories);
  void Close();

  // An error says why it cannot be used now.
  absl::Status Check() const;
  // This says whether it is time for a new one.
  bool IsSpent(const CardGrant& grant, uint64_t memory_version) const;
  bool IsForgotten() const;

  absl::Status Read(absl::string_view grant, absl::Span<const Span> to,
                    absl::FunctionRef<bool()> stop) override;
  bool proven() const override { return proven_; }
  void Judge(const absl::Status& verdict) override;

 private:
  enum class State : uint8_t { kConnecting, kReady, kFailed, kClosed };

  absl::Status Dial(const CardMemories& memories) ABSL_EXCLUSIVE_LOCKS_REQUIRED(calls_);
  absl::Status Call(absl::FunctionRef<absl::Status(void* client)> call);
  absl::Status Await(void* request, absl::FunctionRef<bool()> stop);
  void Enter(State state, const absl::Status& failure = {});

  const CardLane& lane_;
  VendorContexts& contexts_;
  const int device_;
  const CardGrant server_;
  const uint64_t memory_version_;
  std::atomic<bool> proven_ = false;
  std::atomic<int> requests_ = 0;
  // The vendor's client takes one call at a time.
  base::Mutex calls_;
  void* client_ ABSL_GUARDED_BY(calls_) = nullptr;
  // Loops take this one, so it is never held over a call.
  mutable base::Mutex mutex_;
  State state_ ABSL_GUARDED_BY(mutex_) = State::kConnecting;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point since_ ABSL_GUARDED_BY(mutex_) = Clock::now();
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_ASCEND_HIXL_LINK_H_
