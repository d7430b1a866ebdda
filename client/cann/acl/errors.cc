#include "client/cann/acl/errors.h"

#include "client/cann/common/last_error.h"

namespace npulink::acl {
namespace {

aclError VendorCode(absl::StatusCode code, aclError invalid_argument) {
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
      return invalid_argument;
    case absl::StatusCode::kOutOfRange:
    case absl::StatusCode::kNotFound:
      return ACL_ERROR_RT_PARAM_INVALID;
    case absl::StatusCode::kFailedPrecondition:
      return ACL_ERROR_RT_CONTEXT_NULL;
    case absl::StatusCode::kResourceExhausted:
      return ACL_ERROR_RT_MEMORY_ALLOCATION;
    case absl::StatusCode::kPermissionDenied:
      return ACL_ERROR_RT_NO_PERMISSION;
    case absl::StatusCode::kDeadlineExceeded:
      return ACL_ERROR_RT_WAIT_TIMEOUT;
    case absl::StatusCode::kDataLoss:
      return ACL_ERROR_RT_LOST_HEARTBEAT;
    case absl::StatusCode::kUnavailable:
      return ACL_ERROR_RT_DRV_INTERNAL_ERROR;
    default:
      return ACL_ERROR_RT_INTERNAL_ERROR;
  }
}

}  // namespace

aclError Fail(absl::string_view call, aclError code, absl::string_view cause) {
  cann::SetLastError(call, cause);
  return code;
}

aclError Report(absl::string_view call, const absl::Status& status, aclError invalid_argument) {
  if (status.ok()) return ACL_SUCCESS;
  return Fail(call, VendorCode(status.code(), invalid_argument), status.message());
}

}  // namespace npulink::acl

const char* aclGetRecentErrMsg() { return npulink::cann::TakeLastError(); }
