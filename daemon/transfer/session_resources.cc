#include "daemon/transfer/session_resources.h"

namespace npulink::daemon {

void RaisedSignals::Raise(uint64_t handle, uint32_t index) {
  const base::Lock lock(mutex_);
  ++counts_[{handle, index}];
}

bool RaisedSignals::Take(uint64_t handle, uint32_t index) {
  const base::Lock lock(mutex_);
  const auto count = counts_.find({handle, index});
  if (count == counts_.end()) return false;
  if (--count->second == 0) counts_.erase(count);
  return true;
}

void RaisedSignals::Forget(uint64_t handle) {
  const base::Lock lock(mutex_);
  counts_.erase(counts_.lower_bound({handle, 0}), counts_.upper_bound({handle, UINT32_MAX}));
}

}  // namespace npulink::daemon
