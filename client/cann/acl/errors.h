// How an ACL call ends: with the vendor's code, and the cause left for aclGetRecentErrMsg.

#ifndef NPULINK_CLIENT_CANN_ACL_ERRORS_H_
#define NPULINK_CLIENT_CANN_ACL_ERRORS_H_

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "acl/acl_base.h"

namespace npulink::acl {

// Returns `code`.
aclError Fail(absl::string_view call, aclError code, absl::string_view cause);

// Translates a native result. ACL has a code for each kind of wrong argument, so the caller says
// which one kInvalidArgument stands for.
aclError Report(absl::string_view call, const absl::Status& status,
                aclError invalid_argument = ACL_ERROR_RT_PARAM_INVALID);

}  // namespace npulink::acl

#endif  // NPULINK_CLIENT_CANN_ACL_ERRORS_H_
