// The objects of one kind that an application holds handles to. Any thread may call it.

#ifndef NPULINK_CLIENT_CANN_HCOMM_REGISTRY_H_
#define NPULINK_CLIENT_CANN_HCOMM_REGISTRY_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cann/common/handle_table.h"
#include "client/cann/hcomm/calls.h"

namespace npulink::hcomm {

// Some handles are typed as pointers.
inline uint64_t NumberOf(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
inline void* PointerOf(uint64_t number) { return reinterpret_cast<void*>(number); }

// T::kNoun names the kind in messages.
template <typename T>
class Registry {
 public:
  // Only after Attached().
  static uint64_t Add(std::shared_ptr<T> object) {
    return NumberOf(Table().Add(std::move(object)));
  }

  // Both give kNotFound for an unknown handle.
  static absl::StatusOr<std::shared_ptr<T>> Find(uint64_t handle) { return Get(handle, false); }
  static absl::StatusOr<std::shared_ptr<T>> Remove(uint64_t handle) { return Get(handle, true); }

 private:
  // Never destroyed: the daemon releases what a process leaves.
  static cann::HandleTable<T>& Table() {
    static auto* const table = new cann::HandleTable<T>;
    return *table;
  }

  static absl::StatusOr<std::shared_ptr<T>> Get(uint64_t handle, bool remove) {
    RETURN_IF_ERROR(Attached().status());
    std::shared_ptr<T> object =
        remove ? Table().Remove(PointerOf(handle)) : Table().Find(PointerOf(handle));
    if (object != nullptr) return object;
    return absl::NotFoundError(
        absl::StrCat("0x", absl::Hex(handle), " is not a live ", T::kNoun, " of this process"));
  }
};

}  // namespace npulink::hcomm

#endif  // NPULINK_CLIENT_CANN_HCOMM_REGISTRY_H_
