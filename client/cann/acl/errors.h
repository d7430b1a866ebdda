// How an ACL call ends: with the vendor's code, and the cause left for aclGetRecentErrMsg.

#ifndef NPULINK_CLIENT_CANN_ACL_ERRORS_H_
#define NPULINK_CLIENT_CANN_ACL_ERRORS_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "acl/acl_base.h"

namespace npulink::acl {

// A failure that names its vendor code.
absl::Status Error(aclError code, absl::string_view cause);

// A native code means different things to different calls. This says that here `native` stands for
// `code`, unless the status names a code already or is the failure of a task.
absl::Status Meaning(absl::Status status, absl::StatusCode native, aclError code);

// Gives the status's vendor code, and leaves a failure as this thread's last.
aclError Report(absl::string_view call, const absl::Status& status);

inline aclError Call(absl::string_view call, absl::FunctionRef<absl::Status()> body) {
  return Report(call, body());
}

}  // namespace npulink::acl

#endif  // NPULINK_CLIENT_CANN_ACL_ERRORS_H_
