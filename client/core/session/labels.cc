#include "client/core/session/labels.h"

namespace npulink::internal {

void Labels::CatchUp() {
  queue_.TakeAll([this](uint64_t id) {
    mutex_.AssertHeld();
    // It may have been retracted, or published anew, since.
    const auto consumed = by_id_.extract(id);
    if (consumed.empty()) return;
    const auto& [endpoint, name] = consumed.mapped()->first;
    consumed_[endpoint].push_back(name);
    values_.erase(consumed.mapped());
  });
}

void Labels::EraseLocked(const Key& key) {
  if (const auto old = values_.extract(key)) by_id_.erase(old.mapped().id);
}

uint64_t Labels::Set(const Key& key, const std::string& value) {
  const base::Lock lock(mutex_);
  CatchUp();
  EraseLocked(key);
  const uint64_t id = ++newest_id_;
  by_id_[id] = values_.emplace(key, Label{id, value}).first;
  return id;
}

void Labels::Erase(const Key& key) {
  const base::Lock lock(mutex_);
  CatchUp();
  EraseLocked(key);
}

std::vector<std::string> Labels::TakeConsumed(uint32_t endpoint) {
  const base::Lock lock(mutex_);
  CatchUp();
  return std::exchange(consumed_[endpoint], {});
}

void Labels::Forget(uint32_t endpoint) {
  const base::Lock lock(mutex_);
  CatchUp();
  for (auto next = values_.lower_bound({endpoint, ""});
       next != values_.end() && next->first.first == endpoint; next = values_.erase(next)) {
    by_id_.erase(next->second.id);
  }
  consumed_.erase(endpoint);
}

absl::Status Labels::WhileUnchanged(absl::FunctionRef<absl::Status(const Values&)> function) {
  const base::Lock lock(mutex_);
  CatchUp();
  return function(values_);
}

}  // namespace npulink::internal
