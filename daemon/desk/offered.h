// The blocks of an offer, as the transfers of its claims see them.

#ifndef NPULINK_DAEMON_DESK_OFFERED_H_
#define NPULINK_DAEMON_DESK_OFFERED_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "daemon/transfer/side.h"
#include "proto/ipc/selection.h"

namespace npulink::daemon {

// Only `ready_layers` changes once it is shared.
struct Offered {
  // What a claim's selection stands for. Each of its parts lists two numbers: which of the offer's
  // caches it means, and how many blocks to skip. Its stride cuts each of the others into rows.
  absl::StatusOr<Extents> Resolve(absl::Span<const ipc::Part> claimed) const;

  // Holds the blocks. Every transfer that reads them holds this, and stops when it is revoked.
  std::shared_ptr<Side> side;
  // Whole blocks of all the tensors of each cache.
  std::vector<uint64_t> selection;
  Scope scope;
  uint32_t layers = 0;
  std::atomic<uint32_t> ready_layers = 0;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_DESK_OFFERED_H_
