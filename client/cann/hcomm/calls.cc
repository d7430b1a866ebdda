#include "client/cann/hcomm/calls.h"

#include <string>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "client/cann/common/current_device.h"
#include "client/cann/common/last_error.h"
#include "client/core/api/private.h"
#include "proto/base/features.h"

namespace npulink::hcomm {
namespace {

constexpr absl::string_view kCodePayload = "npulink/hcomm-code";

HcommResult CodeOf(const absl::Status& failure) {
  HcommResult chosen = 0;
  if (const auto payload = failure.GetPayload(kCodePayload);
      payload && absl::SimpleAtoi(std::string(*payload), &chosen)) {
    return chosen;
  }
  switch (failure.code()) {
    case absl::StatusCode::kInvalidArgument:
      return HCCL_E_PARA;
    case absl::StatusCode::kResourceExhausted:
      return HCCL_E_MEMORY;
    case absl::StatusCode::kUnimplemented:
      return HCCL_E_NOT_SUPPORT;
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kOutOfRange:
      return HCCL_E_NOT_FOUND;
    case absl::StatusCode::kDeadlineExceeded:
      return HCCL_E_TIMEOUT;
    case absl::StatusCode::kFailedPrecondition:
      return HCCL_E_ROCE_CONNECT;
    case absl::StatusCode::kDataLoss:
      return HCCL_E_DRV;
    case absl::StatusCode::kAborted:
    case absl::StatusCode::kCancelled:
    case absl::StatusCode::kUnavailable:
      return HCCL_E_NETWORK;
    default:
      return HCCL_E_INTERNAL;
  }
}

template <typename T>
absl::StatusOr<T> FromRuntime(absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return Refusal(HCCL_E_RUNTIME, result.status().message());
}

}  // namespace

HcommResult Call(absl::string_view call, absl::FunctionRef<absl::Status()> body) {
  const absl::Status status = body();
  if (status.ok()) return HCCL_SUCCESS;
  cann::SetLastError(call, status.message());
  return CodeOf(status);
}

absl::Status Refusal(HcclResult code, absl::string_view cause) {
  absl::Status status = absl::UnknownError(cause);
  status.SetPayload(kCodePayload, absl::Cord(absl::StrCat(static_cast<int>(code))));
  return status;
}

absl::StatusOr<Session> Attached() { return FromRuntime(Session::Default()); }

absl::StatusOr<int> CallersDevice() { return FromRuntime(cann::CurrentDevice()); }

bool HasVendorAcl() {
  const absl::StatusOr<Session> session = Session::Default();
  return session.ok() && !extension::CheckCallAvailable(*session, kAddressableDevices).ok();
}

absl::Status CheckCount(absl::string_view name, uint64_t count, uint64_t most) {
  if (count >= 1 && count <= most) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(name, " is ", count, ", not 1 to ", most));
}

absl::Status CheckNotify(uint32_t index, uint32_t count) {
  if (index < count) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("there is no notify ", index, ": ", count, " were asked for"));
}

}  // namespace npulink::hcomm
