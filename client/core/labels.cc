#include "client/core/labels.h"

namespace npulink::internal {

std::unique_lock<std::mutex> Labels::Lock() {
  std::unique_lock lock(mutex_);
  queue_.Drain([this](uint64_t id) {
    // It may have been retracted, or published anew, since.
    const auto consumed = by_id_.extract(id);
    if (consumed.empty()) return;
    const auto& [endpoint, name] = consumed.mapped()->first;
    consumed_[endpoint].push_back(name);
    values_.erase(consumed.mapped());
  });
  return lock;
}

void Labels::EraseLocked(const Key& key) {
  if (const auto old = values_.extract(key)) by_id_.erase(old.mapped().id);
}

uint64_t Labels::Set(const Key& key, const std::string& value) {
  const auto lock = Lock();
  EraseLocked(key);
  const uint64_t id = ++newest_id_;
  by_id_[id] = values_.emplace(key, Label{id, value}).first;
  return id;
}

void Labels::Erase(const Key& key) {
  const auto lock = Lock();
  EraseLocked(key);
}

std::vector<std::string> Labels::TakeConsumed(uint32_t endpoint) {
  const auto lock = Lock();
  return std::exchange(consumed_[endpoint], {});
}

void Labels::Forget(uint32_t endpoint) {
  const auto lock = Lock();
  for (auto next = values_.lower_bound({endpoint, ""});
       next != values_.end() && next->first.first == endpoint; next = values_.erase(next)) {
    by_id_.erase(next->second.id);
  }
  consumed_.erase(endpoint);
}

absl::Status Labels::WhileUnchanged(absl::FunctionRef<absl::Status(const Values&)> function) {
  const auto lock = Lock();
  return function(values_);
}

}  // namespace npulink::internal
