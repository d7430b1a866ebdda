#include "daemon/transfer/conduit.h"

#include "absl/strings/str_cat.h"

namespace npulink::daemon {

void RaisedSignals::Raise(uint64_t handle, uint32_t index) {
  const std::lock_guard lock(mutex_);
  ++counts_[{handle, index}];
}

bool RaisedSignals::Take(uint64_t handle, uint32_t index) {
  const std::lock_guard lock(mutex_);
  const auto count = counts_.find({handle, index});
  if (count == counts_.end()) return false;
  if (--count->second == 0) counts_.erase(count);
  return true;
}

void RaisedSignals::Forget(uint64_t handle) {
  const std::lock_guard lock(mutex_);
  counts_.erase(counts_.lower_bound({handle, 0}), counts_.upper_bound({handle, UINT32_MAX}));
}

void ConduitTable::Set(ConduitName name, std::shared_ptr<Conduit> conduit) {
  const std::lock_guard lock(mutex_);
  refusals_.erase(name);
  conduits_[name] = std::move(conduit);
}

void ConduitTable::Refuse(ConduitName name, absl::Status reason) {
  const std::lock_guard lock(mutex_);
  conduits_.erase(name);
  refusals_[name] = std::move(reason);
}

void ConduitTable::Erase(ConduitName name) {
  const std::lock_guard lock(mutex_);
  conduits_.erase(name);
  refusals_.erase(name);
}

absl::StatusOr<std::shared_ptr<Conduit>> ConduitTable::Find(ConduitName name) const {
  const std::lock_guard lock(mutex_);
  const auto found = conduits_.find(name);
  if (found != conduits_.end() && found->second->unlinks == 0) return found->second;
  if (const auto refusal = refusals_.find(name); refusal != refusals_.end()) return refusal->second;
  return absl::FailedPreconditionError(
      name.endpoint == 0
          ? absl::StrCat("channel 0x", absl::Hex(name.number), " is still connecting, or closed")
          : absl::StrCat("there is no link to cluster ", name.number, "; link first"));
}

}  // namespace npulink::daemon
