// How the library waits for its daemon.

#ifndef NPULINK_CLIENT_CORE_BASE_WAITING_H_
#define NPULINK_CLIENT_CORE_BASE_WAITING_H_

#include <atomic>
#include <cstdint>

#include "absl/status/status.h"
#include "proto/base/threads.h"

namespace npulink::internal {

using base::Clock;
using base::Deadline;
using base::TimeLeft;

// The daemon is away. Calls wait for it until `patience_ends`, and from then on fail at once.
struct Absence {
  absl::Status reason;
  Deadline patience_ends;
};

// Returns when `counter` has moved on from `seen`, at the deadline, or earlier. The caller spins
// briefly, and then sleeps, counted in `sleepers`.
void AwaitChange(const std::atomic<uint32_t>& counter, uint32_t seen,
                 std::atomic<uint32_t>& sleepers, Deadline deadline);

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_BASE_WAITING_H_
