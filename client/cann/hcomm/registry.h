// The objects of one kind that an application holds handles to. Thread-safe.

#ifndef NPULINK_CLIENT_CANN_HCOMM_REGISTRY_H_
#define NPULINK_CLIENT_CANN_HCOMM_REGISTRY_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <random>
#include <unordered_map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cann/hcomm/calls.h"

namespace npulink::hcomm {

// Never the same twice. They start at random, so that another process's do not fit this one's.
inline uint64_t NewHandle() {
  static std::atomic<uint64_t> last{uint64_t{std::random_device()()} << 31};
  return ++last;
}

// Some handles are typed as pointers.
inline uint64_t NumberOf(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
inline void* PointerOf(uint64_t number) { return reinterpret_cast<void*>(number); }

// T::kNoun names the kind in messages.
template <typename T>
class Registry {
 public:
  // Only after Attached().
  static uint64_t Add(std::shared_ptr<T> object) {
    const uint64_t handle = NewHandle();
    const std::lock_guard lock(Shared().mutex_);
    Shared().objects_.emplace(handle, std::move(object));
    return handle;
  }

  // Both give kNotFound for an unknown handle.
  static absl::StatusOr<std::shared_ptr<T>> Find(uint64_t handle) { return Get(handle, false); }
  static absl::StatusOr<std::shared_ptr<T>> Remove(uint64_t handle) { return Get(handle, true); }

 private:
  // Never destroyed: the daemon releases what a process leaves.
  static Registry& Shared() {
    static auto* const registry = new Registry;
    return *registry;
  }

  static absl::StatusOr<std::shared_ptr<T>> Get(uint64_t handle, bool remove) {
    RETURN_IF_ERROR(Attached().status());
    Registry& registry = Shared();
    const std::lock_guard lock(registry.mutex_);
    const auto found = registry.objects_.find(handle);
    if (found == registry.objects_.end()) {
      return absl::NotFoundError(
          absl::StrCat("0x", absl::Hex(handle), " is not a live ", T::kNoun, " of this process"));
    }
    std::shared_ptr<T> object = found->second;
    if (remove) registry.objects_.erase(found);
    return object;
  }

  std::mutex mutex_;
  std::unordered_map<uint64_t, std::shared_ptr<T>> objects_;
};

}  // namespace npulink::hcomm

#endif  // NPULINK_CLIENT_CANN_HCOMM_REGISTRY_H_
