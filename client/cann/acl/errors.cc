#include "client/cann/acl/errors.h"

#include <optional>
#include <string>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "acl/acl_rt.h"
#include "client/cann/common/last_error.h"
#include "client/cann/common/listeners.h"

namespace npulink::acl {
namespace {

constexpr absl::string_view kCodePayload = "npulink/acl-code";

std::optional<aclError> OwnCode(const absl::Status& status) {
  aclError code = 0;
  const auto payload = status.GetPayload(kCodePayload);
  if (payload && absl::SimpleAtoi(std::string(*payload), &code)) return code;
  return cann::TaskCodeOf(status);
}

aclError UsualCode(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kOutOfRange:
    case absl::StatusCode::kNotFound:
      return ACL_ERROR_RT_PARAM_INVALID;
    case absl::StatusCode::kFailedPrecondition:
      return ACL_ERROR_RT_CONTEXT_NULL;
    case absl::StatusCode::kAlreadyExists:
    case absl::StatusCode::kUnimplemented:
      return ACL_ERROR_RT_FEATURE_NOT_SUPPORT;
    case absl::StatusCode::kResourceExhausted:
      return ACL_ERROR_RT_STREAM_TASK_FULL;
    case absl::StatusCode::kPermissionDenied:
      return ACL_ERROR_RT_NO_PERMISSION;
    case absl::StatusCode::kDeadlineExceeded:
      return ACL_ERROR_RT_WAIT_TIMEOUT;
    case absl::StatusCode::kCancelled:
      return ACL_ERROR_RT_STREAM_ABORT;
    case absl::StatusCode::kDataLoss:
      return ACL_ERROR_RT_LOST_HEARTBEAT;
    case absl::StatusCode::kUnavailable:
      return ACL_ERROR_RT_DRV_INTERNAL_ERROR;
    default:
      return ACL_ERROR_RT_INTERNAL_ERROR;
  }
}

// ACL_ERROR_RT_ codes are those of the form x07xxx.
bool IsRuntimeCode(aclError code) { return code / 1000 % 100 == 7; }

aclError LastError(const char* call, aclrtLastErrLevel level, bool forget) {
  if (level != ACL_RT_THREAD_LEVEL) {
    return Report(call, Error(ACL_ERROR_INVALID_PARAM,
                              absl::StrCat("level ", level, " is not ACL_RT_THREAD_LEVEL")));
  }
  const aclError code = cann::LastRuntimeCode();
  if (forget) cann::LastRuntimeCode() = ACL_SUCCESS;
  return code;
}

}  // namespace

absl::Status Error(aclError code, absl::string_view cause) {
  absl::Status status = absl::UnknownError(cause);
  status.SetPayload(kCodePayload, absl::Cord(absl::StrCat(code)));
  return status;
}

absl::Status Meaning(absl::Status status, absl::StatusCode native, aclError code) {
  if (status.code() != native || OwnCode(status)) return status;
  return Error(code, status.message());
}

aclError Report(absl::string_view call, const absl::Status& status) {
  if (status.ok()) return ACL_SUCCESS;
  const aclError code = OwnCode(status).value_or(UsualCode(status.code()));
  cann::SetLastError(call, status.message());
  if (IsRuntimeCode(code)) cann::LastRuntimeCode() = code;
  return code;
}

}  // namespace npulink::acl

const char* aclGetRecentErrMsg() { return npulink::cann::TakeLastError(); }

aclError aclrtGetLastError(aclrtLastErrLevel level) {
  return npulink::acl::LastError(__func__, level, /*forget=*/true);
}

aclError aclrtPeekAtLastError(aclrtLastErrLevel level) {
  return npulink::acl::LastError(__func__, level, /*forget=*/false);
}
