// What the functions of the C API share: their handles, and the reading of their arguments.

#ifndef NPULINK_CLIENT_CORE_API_BOUNDARY_H_
#define NPULINK_CLIENT_CORE_API_BOUNDARY_H_

#include <atomic>
#include <chrono>
#include <memory>
#include <new>
#include <type_traits>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "client/core/api/operation_state.h"
#include "client/core/base/fork_guard.h"
#include "client/core/session/session_impl.h"
#include "npulink/npulink.h"
#include "proto/base/status_macros.h"

struct npulink_session {
  std::shared_ptr<npulink::internal::SessionImpl> impl;
  std::vector<npulink_device> devices;
  bool is_default = false;
};

struct npulink_endpoint {
  absl::Status CheckOpen() const {
    return closed ? npulink::internal::EndpointClosed() : absl::OkStatus();
  }

  const std::shared_ptr<npulink::internal::SessionImpl> impl;
  const uint32_t id;
  // All of its transfers have these flags.
  const uint8_t task_flags;
  std::atomic<bool> closed = false;
};

struct npulink_operation {
  const std::shared_ptr<npulink::internal::OperationState> state;
};

namespace npulink::internal {

using detail::View;
using std::chrono::milliseconds;

// This error takes no allocation, and freeing it does nothing.
npulink_error* OutOfMemory();

// Runs the body of a function that can fail, unless one of the `required` pointers is null or the
// process is a forked child.
template <typename Body>
npulink_error* Serve(std::initializer_list<const void*> required, Body body) noexcept {
  try {
    absl::Status status = CheckNotForked();
    for (const void* const pointer : required) {
      if (pointer == nullptr) status = absl::InvalidArgumentError("a handle or an output is NULL");
    }
    return detail::ToError(status.ok() ? body() : status).release();
  } catch (const std::bad_alloc&) {
    return OutOfMemory();
  }
}

template <typename Value, typename Output>
absl::Status Give(absl::StatusOr<Value> value, Output* output) {
  if (!value.ok()) return value.status();
  *output = *std::move(value);
  return absl::OkStatus();
}

template <typename T>
absl::StatusOr<absl::Span<T>> ArrayAt(T* first, size_t count) {
  if (first == nullptr && count != 0) {
    return absl::InvalidArgumentError("an array is NULL, but its count is not 0");
  }
  return absl::Span<T>(first, count);
}

absl::Status CopySized(const void* given, void* ours, size_t our_size);
absl::Status CheckFlags(uint64_t flags, uint64_t known);

// Reads a struct that begins with its size, which may be that of an earlier or a later release.
template <typename T>
absl::StatusOr<T> Read(const T* given) {
  static_assert(std::has_unique_object_representations_v<T>, "Padding could pass for a field.");
  T ours{};
  RETURN_IF_ERROR(CopySized(given, &ours, sizeof(T)));
  return ours;
}

template <typename T, typename Visit>
absl::Status ReadEach(const T* first, size_t count, Visit visit) {
  RETURN_IF_ERROR(ArrayAt(first, count).status());
  for (size_t i = 0; i < count; ++i) {
    const auto* const at = reinterpret_cast<const char*>(first) + i * first->size;
    ASSIGN_OR_RETURN(const T element, Read(reinterpret_cast<const T*>(at)));
    RETURN_IF_ERROR(visit(element));
  }
  return absl::OkStatus();
}

// Starts the task, after waiting for room until `patience`, and gives its handle.
absl::Status StartOperation(const npulink_endpoint& endpoint, const TaskSpec& task,
                            Deadline deadline, Deadline patience, npulink_operation** operation);

inline Target TargetOf(npulink_target target) {
  return target.is_channel ? Target(ChannelId{target.id}) : Target(target.id);
}

// The selections borrow from this, and from the caller's arrays.
class TransferArguments {
 public:
  TransferArguments() = default;
  TransferArguments(const TransferArguments&) = delete;
  TransferArguments& operator=(const TransferArguments&) = delete;

  absl::Status ReadFrom(const npulink_transfer* given, uint64_t known_flags);

  Selection source;
  Selection destination;
  milliseconds timeout{};
  // These are the flags of ipc::Task.
  uint8_t task_flags = 0;

 private:
  using Parts = absl::InlinedVector<Blocks, 4>;

  static absl::StatusOr<Selection> SelectionOf(const npulink_selection& given, Parts& parts);

  Parts source_parts_;
  Parts destination_parts_;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_API_BOUNDARY_H_
