#include "client/core/base/waiting.h"

#include <algorithm>

#include "proto/base/futex.h"
#include "proto/base/yielder.h"

namespace npulink::internal {

void AwaitChange(const std::atomic<uint32_t>& counter, uint32_t seen,
                 std::atomic<uint32_t>& sleepers, Deadline deadline) {
  thread_local base::Yielder yielder;
  const Deadline spin_end = std::min(deadline, Clock::now() + base::kSpinTime);
  do {
    if (counter.load(std::memory_order_acquire) != seen) return;
  } while (yielder.SpinUntil(spin_end));
  sleepers.fetch_add(1);
  if (counter.load() == seen) base::FutexWait(counter, seen, deadline - Clock::now());
  sleepers.fetch_sub(1);
}

}  // namespace npulink::internal
