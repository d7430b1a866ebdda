#include "daemon/transfer/conduit.h"

#include "absl/strings/str_cat.h"
#include "proto/ipc/ring.h"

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

void ConduitTable::Set(uint64_t handle, std::shared_ptr<Conduit> conduit) {
  const std::lock_guard lock(mutex_);
  refusals_.erase(handle);
  conduits_[handle] = std::move(conduit);
}

void ConduitTable::Refuse(uint64_t handle, absl::Status reason) {
  const std::lock_guard lock(mutex_);
  conduits_.erase(handle);
  refusals_[handle] = std::move(reason);
}

void ConduitTable::Erase(uint64_t handle) {
  const std::lock_guard lock(mutex_);
  conduits_.erase(handle);
  refusals_.erase(handle);
}

absl::StatusOr<std::shared_ptr<Conduit>> ConduitTable::Find(uint64_t handle) const {
  const std::lock_guard lock(mutex_);
  const auto found = conduits_.find(handle);
  if (found != conduits_.end() && found->second->unlinks == 0) return found->second;
  if (const auto refusal = refusals_.find(handle); refusal != refusals_.end())
    return refusal->second;
  return absl::FailedPreconditionError(
      (handle & ipc::kLinkHandleBit) != 0
          ? "there is no link any more: the one that this was begun on has been unlinked or "
            "replaced; link first, and begin again"
          : absl::StrCat("channel 0x", absl::Hex(handle), " is still connecting, or closed"));
}

void ConduitTable::File(LinkKey link, uint64_t handle) {
  const std::lock_guard lock(mutex_);
  links_[link] = handle;
}

void ConduitTable::Unfile(LinkKey link) {
  const std::lock_guard lock(mutex_);
  links_.erase(link);
}

absl::StatusOr<uint64_t> ConduitTable::HandleOf(LinkKey link) const {
  const std::lock_guard lock(mutex_);
  if (const auto found = links_.find(link); found != links_.end()) return found->second;
  return absl::FailedPreconditionError(
      absl::StrCat("there is no link to cluster ", link.second, "; link first"));
}

}  // namespace npulink::daemon
