// Queues copies on the runtime's streams, and waits for them once.

#ifndef NPULINK_DRIVER_ASCEND_COPY_BATCH_H_
#define NPULINK_DRIVER_ASCEND_COPY_BATCH_H_

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "driver/ascend/imports.h"
#include "driver/ascend/pinned_pool.h"

namespace npulink::driver {

// One job uses the object, for one call. When that returns, the card writes no more for it.
class CopyBatch {
 public:
  // It says whether two devices reach each other's memory, and may change the thread's context.
  using ArePeers = absl::FunctionRef<absl::StatusOr<bool>(int, int)>;

  // With no `contexts`, it works in those that the memory was imported in.
  CopyBatch(const VendorAcl& acl, PinnedPool& pinned, VendorContexts* contexts)
      : acl_(acl), pinned_(pinned), contexts_(contexts) {}

  absl::Status Copy(absl::Span<const Span> to, absl::Span<const Span> from, ArePeers are_peers);
  absl::Status Fill(absl::Span<const Span> to, uint8_t value);

 private:
  struct Move {
    Span to;
    Span from;
  };
  using Queue = std::pair<VendorContexts*, int>;

  absl::StatusOr<bool> IsDirect(const Move& move, ArePeers are_peers);
  absl::Status Start(const Move& move);
  absl::Status StartDetour(const Move& move);
  absl::Status FinishDetours();
  absl::StatusOr<void*> StreamFor(const Imports::Place& place);
  absl::Status Wait();

  const VendorAcl& acl_;
  PinnedPool& pinned_;
  VendorContexts* const contexts_;
  // Asking costs a change of context, so each pair of devices is asked about once.
  std::map<std::pair<int, int>, bool> peers_;
  // These have work queued.
  std::map<Queue, void*> streams_;
  std::optional<Queue> current_;
  uint64_t queued_bytes_ = 0;
  std::optional<HostBuffer> detour_;
  size_t detour_used_ = 0;
  std::vector<Move> from_detour_;
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_ASCEND_COPY_BATCH_H_
