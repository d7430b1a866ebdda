// The record of what a session's endpoints have published, for a daemon that has restarted.
// Thread-safe.

#ifndef NPULINK_CLIENT_CORE_LABELS_H_
#define NPULINK_CLIENT_CORE_LABELS_H_

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <utility>

namespace npulink::internal {

class Labels {
 public:
  // By endpoint and name.
  using Values = std::map<std::pair<uint32_t, std::string>, std::string>;

  void Set(uint32_t endpoint, const std::string& name, const std::string& value) {
    const std::lock_guard lock(mutex_);
    values_[{endpoint, name}] = value;
  }
  void Erase(uint32_t endpoint, const std::string& name) {
    const std::lock_guard lock(mutex_);
    values_.erase({endpoint, name});
  }
  void Forget(uint32_t endpoint) {
    const std::lock_guard lock(mutex_);
    values_.erase(values_.lower_bound({endpoint, ""}), values_.lower_bound({endpoint + 1, ""}));
  }
  Values values() const {
    const std::lock_guard lock(mutex_);
    return values_;
  }

 private:
  mutable std::mutex mutex_;
  Values values_;  // Guarded by mutex_.
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_LABELS_H_
