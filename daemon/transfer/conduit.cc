#include "daemon/transfer/conduit.h"

#include "absl/strings/str_cat.h"

namespace npulink::daemon {

void ConduitTable::Set(uint32_t endpoint, uint64_t number, const Entry& entry) {
  const std::lock_guard lock(mutex_);
  entries_.insert_or_assign({endpoint, number}, std::pair(entry.value_or(nullptr), entry.status()));
}

void ConduitTable::Erase(uint32_t endpoint, uint64_t number) {
  const std::lock_guard lock(mutex_);
  entries_.erase({endpoint, number});
}

ConduitTable::Entry ConduitTable::Find(uint32_t endpoint, uint64_t number) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find({endpoint, number});
  if (found != entries_.end()) {
    const auto& [conduit, refusal] = found->second;
    if (conduit == nullptr) return refusal;
    if (conduit->unlinks == 0) return conduit;
  }
  return absl::FailedPreconditionError(
      absl::StrCat("there is no link to cluster ", number, "; link first"));
}

}  // namespace npulink::daemon
