// Objects that a program names by an opaque pointer. Any thread may call it.

#ifndef NPULINK_CLIENT_CANN_COMMON_HANDLE_TABLE_H_
#define NPULINK_CLIENT_CANN_COMMON_HANDLE_TABLE_H_

#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include "proto/base/mutex.h"

namespace npulink::cann {

// Not an address, not null, and never given twice, whatever the table. Handles are scattered over
// 62 bits, differently in each process, so that a wrong one does not hit a neighbour.
void* NewHandle();

// No object is destroyed under its lock.
template <typename T>
class HandleTable {
 public:
  void* Add(std::shared_ptr<T> object, void* handle = NewHandle()) {
    const base::Lock lock(mutex_);
    objects_.emplace(handle, std::move(object));
    return handle;
  }

  // Both give null for an unknown handle.
  std::shared_ptr<T> Find(const void* handle) const {
    const base::Lock lock(mutex_);
    const auto entry = objects_.find(handle);
    return entry == objects_.end() ? nullptr : entry->second;
  }
  std::shared_ptr<T> Remove(const void* handle) {
    const base::Lock lock(mutex_);
    auto entry = objects_.extract(handle);
    return entry ? std::move(entry.mapped()) : nullptr;
  }

  std::vector<std::pair<void*, std::shared_ptr<T>>> All() const {
    std::vector<std::pair<void*, std::shared_ptr<T>>> all;
    const base::Lock lock(mutex_);
    all.reserve(objects_.size());
    for (const auto& [handle, object] : objects_) {
      all.emplace_back(const_cast<void*>(handle), object);
    }
    return all;
  }

 private:
  mutable base::Mutex mutex_;
  std::unordered_map<const void*, std::shared_ptr<T>> objects_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::cann

#endif  // NPULINK_CLIENT_CANN_COMMON_HANDLE_TABLE_H_
