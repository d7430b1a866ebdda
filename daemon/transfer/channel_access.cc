#include "daemon/transfer/channel_access.h"

#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"
#include "proto/ipc/ring.h"

namespace npulink::daemon {

void ChannelAccessTable::Set(uint64_t handle, std::shared_ptr<ChannelAccess> access) {
  const base::Lock lock(mutex_);
  refusals_.erase(handle);
  accesses_[handle] = std::move(access);
}

void ChannelAccessTable::Refuse(uint64_t handle, absl::Status reason) {
  const base::Lock lock(mutex_);
  accesses_.erase(handle);
  refusals_[handle] = std::move(reason);
}

void ChannelAccessTable::Erase(uint64_t handle) {
  const base::Lock lock(mutex_);
  accesses_.erase(handle);
  refusals_.erase(handle);
}

absl::StatusOr<std::shared_ptr<ChannelAccess>> ChannelAccessTable::Find(uint32_t endpoint,
                                                                        bool by_handle,
                                                                        uint64_t target) const {
  ASSIGN_OR_RETURN(const uint64_t handle, by_handle ? target : HandleOf({endpoint, target}));
  const base::Lock lock(mutex_);
  const auto found = accesses_.find(handle);
  if (found != accesses_.end() && found->second->unlinks == 0) {
    if (found->second->endpoint == endpoint) return found->second;
    return absl::InvalidArgumentError(
        absl::StrCat("channel 0x", absl::Hex(handle), " belongs to another endpoint"));
  }
  if (const auto refusal = refusals_.find(handle); refusal != refusals_.end())
    return refusal->second;
  return absl::FailedPreconditionError(
      (handle & ipc::kLinkHandleBit) != 0
          ? "there is no link any more: the one that this was begun on has been unlinked or "
            "replaced; link first, and begin again"
          : absl::StrCat("channel 0x", absl::Hex(handle), " is still connecting, or closed"));
}

void ChannelAccessTable::File(LinkKey link, uint64_t handle) {
  const base::Lock lock(mutex_);
  links_[link] = handle;
}

void ChannelAccessTable::Unfile(LinkKey link) {
  const base::Lock lock(mutex_);
  links_.erase(link);
}

absl::StatusOr<uint64_t> ChannelAccessTable::HandleOf(LinkKey link) const {
  const base::Lock lock(mutex_);
  if (const auto found = links_.find(link); found != links_.end()) return found->second;
  return absl::FailedPreconditionError(
      absl::StrCat("there is no link to cluster ", link.second, "; link first"));
}

}  // namespace npulink::daemon
