// How an HCOMM call begins, and how it ends: with the vendor's code, and the cause left for
// aclGetRecentErrMsg.

#ifndef NPULINK_CLIENT_CANN_HCOMM_CALLS_H_
#define NPULINK_CLIENT_CANN_HCOMM_CALLS_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "hccl/hccl_types.h"
#include "hcomm/hcomm_res_defs.h"
#include "npulink/session.h"
#include "proto/base/status_macros.h"

#define RETURN_IF_NULL(pointer) \
  if ((pointer) == nullptr) return ::npulink::hcomm::Refusal(HCCL_E_PTR, #pointer " is null")

namespace npulink::hcomm {

// Runs the body of the call named `call`, and translates its result.
HcommResult Call(absl::string_view call, absl::FunctionRef<absl::Status()> body);

// A failure with this code, for where the usual translation would give another.
absl::Status Refusal(HcclResult code, absl::string_view cause);

// These fail in a forked child, so no lock may be taken before one of them.
absl::StatusOr<Session> Attached();
absl::StatusOr<int> CallersDevice();
// This says whether the program's ACL is the vendor's, which knows nothing of npulink's streams.
bool HasVendorAcl();

// kInvalidArgument unless the argument called `name` is 1 to `most`.
absl::Status CheckCount(absl::string_view name, uint64_t count, uint64_t most);
// kInvalidArgument unless `index` names one of `count` notifies.
absl::Status CheckNotify(uint32_t index, uint32_t count);

}  // namespace npulink::hcomm

#endif  // NPULINK_CLIENT_CANN_HCOMM_CALLS_H_
