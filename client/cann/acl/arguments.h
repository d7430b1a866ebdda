// Turns the arguments of ACL calls into native ones. Errors carry the vendor's codes.

#ifndef NPULINK_CLIENT_CANN_ACL_ARGUMENTS_H_
#define NPULINK_CLIENT_CANN_ACL_ARGUMENTS_H_

#include <chrono>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "acl/acl_rt.h"
#include "client/cann/acl/errors.h"
#include "client/cann/common/runtime.h"
#include "proto/base/status_macros.h"

namespace npulink::acl {

absl::Status Required(bool present, absl::string_view name);
absl::Status CheckDeviceId(int32_t device);
absl::StatusOr<std::chrono::milliseconds> TimeoutOf(int32_t milliseconds,
                                                    aclError refusal = ACL_ERROR_RT_PARAM_INVALID);

// Fails in a forked child, which must not touch the runtime's locks.
absl::StatusOr<cann::Runtime*> AttachedRuntime();

absl::StatusOr<std::shared_ptr<cann::ContextRecord>> FindContext(aclrtContext handle);
absl::StatusOr<std::shared_ptr<cann::EventRecord>> FindEvent(aclrtEvent handle);

absl::StatusOr<aclrtStream> DefaultStreamHandle();

// For these, null is the current context's default stream.
using StreamRef = std::shared_ptr<cann::StreamRecord>;
absl::StatusOr<StreamRef> FindStream(aclrtStream handle);
absl::StatusOr<StreamRef> FindCurrentStream(aclrtStream handle);
// A current stream, on which this thread is about to queue a task.
absl::StatusOr<StreamRef> FindQueue(aclrtStream handle);

// Whether the stream belongs to this thread's context.
absl::Status CheckCurrent(const Stream& stream);

// A call with one result, which `compute` gives as an absl::StatusOr. A failure leaves it alone.
template <typename T, typename Compute>
aclError Produce(absl::string_view call, T* result, Compute compute) {
  return Call(call, [&]() -> absl::Status {
    RETURN_IF_ERROR(Required(result != nullptr, "the result pointer"));
    ASSIGN_OR_RETURN(*result, compute());
    return absl::OkStatus();
  });
}

}  // namespace npulink::acl

#endif  // NPULINK_CLIENT_CANN_ACL_ARGUMENTS_H_
