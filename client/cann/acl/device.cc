// Devices and contexts.

#include <sched.h>

#include <thread>

#include "absl/strings/str_cat.h"
#include "client/cann/acl/arguments.h"
#include "client/cann/common/current_device.h"
#include "client/cann/common/stream_handles.h"
#include "client/core/api/private.h"
#include "proto/base/features.h"

namespace npulink::acl {
namespace {

using References = cann::Contexts::References;

absl::Status ResetDevice(int32_t device, References references) {
  RETURN_IF_ERROR(CheckDeviceId(device));
  cann::Runtime::Get().contexts.Release(device, references);
  return absl::OkStatus();
}

absl::Status SynchronizeContext(int32_t milliseconds) {
  ASSIGN_OR_RETURN(const auto timeout, TimeoutOf(milliseconds));
  ASSIGN_OR_RETURN(const Context context, cann::CurrentContext());
  return Meaning(context.Synchronize(timeout), absl::StatusCode::kDeadlineExceeded,
                 ACL_ERROR_RT_STREAM_SYNC_TIMEOUT);
}

absl::StatusOr<int32_t> PhysicalIdOf(int32_t device) {
  RETURN_IF_ERROR(CheckDeviceId(device));
  ASSIGN_OR_RETURN(const Session session, Session::Default());
  return std::ranges::find(session.devices(), device, &DeviceInfo::id)->physical_id;
}

absl::Status CheckPeer(int32_t peer) {
  RETURN_IF_ERROR(cann::CurrentDevice().status());
  return CheckDeviceId(peer);
}

}  // namespace

extern "C" {

const char* aclrtGetSocName() {
  const absl::StatusOr<Session> session = Session::Default();
  return Report(__func__, session.status()) == ACL_SUCCESS ? session->soc_name().c_str() : nullptr;
}

aclError aclrtGetDeviceCount(uint32_t* count) {
  return Produce(__func__, count, []() -> absl::StatusOr<uint32_t> {
    ASSIGN_OR_RETURN(const Session session, Session::Default());
    return session.devices().size();
  });
}

aclError aclrtGetRunMode(aclrtRunMode* runMode) {
  return Produce(__func__, runMode, [] { return absl::StatusOr<aclrtRunMode>(ACL_HOST); });
}

aclError aclrtSetDevice(int32_t deviceId) {
  return Report(__func__, Meaning(cann::SelectDevice(deviceId), absl::StatusCode::kInvalidArgument,
                                  ACL_ERROR_RT_INVALID_DEVICEID));
}

aclError aclrtResetDevice(int32_t deviceId) {
  return Report(__func__, ResetDevice(deviceId, References::kOne));
}

aclError aclrtResetDeviceForce(int32_t deviceId) {
  return Report(__func__, ResetDevice(deviceId, References::kAll));
}

aclError aclrtGetDevice(int32_t* deviceId) {
  return Produce(__func__, deviceId, cann::CurrentDevice);
}

aclError aclrtGetPhyDevIdByLogicDevId(int32_t logicDevId, int32_t* phyDevId) {
  return Produce(__func__, phyDevId, [&] { return PhysicalIdOf(logicDevId); });
}

aclError aclrtGetPhyDevIdByUserDevId(int32_t userDevId, int32_t* phyDevId) {
  return Produce(__func__, phyDevId, [&] { return PhysicalIdOf(userDevId); });
}

aclError aclrtGetErrorVerbose(int32_t deviceId, aclrtErrorInfo* errorInfo) {
  return Produce(__func__, errorInfo, [&]() -> absl::StatusOr<aclrtErrorInfo> {
    RETURN_IF_ERROR(CheckDeviceId(deviceId));
    ASSIGN_OR_RETURN(const Session session, Session::Default());
    // Only the vendor's runtime knows of a real card's faults.
    RETURN_IF_ERROR(extension::CheckCallAvailable(session, kAddressableDevices));
    return aclrtErrorInfo{.errorType = ACL_RT_NO_ERROR};
  });
}

aclError aclrtSynchronizeDevice() { return Report(__func__, SynchronizeContext(-1)); }

aclError aclrtSynchronizeDeviceWithTimeout(int32_t timeout) {
  return Report(__func__, SynchronizeContext(timeout));
}

aclError aclrtDeviceTaskAbort(int32_t deviceId, uint32_t /*timeout*/) {
  return Call(__func__, [&]() -> absl::Status {
    RETURN_IF_ERROR(CheckDeviceId(deviceId));
    cann::Runtime& runtime = cann::Runtime::Get();
    absl::Status status;
    for (const auto& [handle, record] : runtime.contexts.table().All()) {
      const std::optional<Context> context = record->IfOpen();
      if (context && record->device() == deviceId) status.Update(context->Recover());
    }
    for (const auto& [handle, record] : runtime.streams.All()) {
      if (record->stream.context().device() == deviceId) runtime.reports.Drop(record->stream.id());
    }
    return status;
  });
}

aclError aclrtDeviceCanAccessPeer(int32_t* canAccessPeer, int32_t deviceId, int32_t peerDeviceId) {
  return Produce(__func__, canAccessPeer, [&]() -> absl::StatusOr<int32_t> {
    RETURN_IF_ERROR(CheckDeviceId(deviceId));
    RETURN_IF_ERROR(CheckDeviceId(peerDeviceId));
    return deviceId == peerDeviceId ? 0 : 1;
  });
}

aclError aclrtDeviceEnablePeerAccess(int32_t peerDeviceId, uint32_t flags) {
  if (flags == 0) return Report(__func__, CheckPeer(peerDeviceId));
  return Report(__func__,
                Error(ACL_ERROR_INVALID_PARAM, absl::StrCat("flags is ", flags, "; it must be 0")));
}

aclError aclrtDeviceDisablePeerAccess(int32_t peerDeviceId) {
  return Report(__func__, CheckPeer(peerDeviceId));
}

aclError aclrtGetResInCurrentThread(aclrtDevResLimitType type, uint32_t* value) {
  return Produce(__func__, value, [&]() -> absl::StatusOr<uint32_t> {
    if (type != ACL_RT_DEV_RES_CUBE_CORE && type != ACL_RT_DEV_RES_VECTOR_CORE) {
      return absl::InvalidArgumentError(absl::StrCat("type ", type, " is not 0 or 1"));
    }
    RETURN_IF_ERROR(cann::CurrentDevice().status());
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
    return std::thread::hardware_concurrency();
  });
}

aclError aclrtCreateContext(aclrtContext* context, int32_t deviceId) {
  return Produce(__func__, context, [&]() -> absl::StatusOr<aclrtContext> {
    RETURN_IF_ERROR(CheckDeviceId(deviceId));
    auto handle = cann::Runtime::Get().contexts.Create(deviceId);
    RETURN_IF_ERROR(Meaning(handle.status(), absl::StatusCode::kResourceExhausted,
                            ACL_ERROR_RT_NO_STREAM_RESOURCE));
    return handle;
  });
}

aclError aclrtDestroyContext(aclrtContext context) {
  return Call(__func__, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const auto record, FindContext(context));
    if (record->is_default()) {
      return Error(ACL_ERROR_RT_CONTEXT_NULL, "a default context goes only with aclrtResetDevice");
    }
    cann::Runtime::Get().contexts.Destroy(*record);
    return absl::OkStatus();
  });
}

aclError aclrtSetCurrentContext(aclrtContext context) {
  const auto record = FindContext(context);
  if (record.ok()) cann::Contexts::MakeCurrent(**record);
  return Report(__func__, record.status());
}

aclError aclrtGetCurrentContext(aclrtContext* context) {
  return Produce(__func__, context, []() -> absl::StatusOr<aclrtContext> {
    ASSIGN_OR_RETURN(const auto record, cann::Runtime::Get().contexts.Current());
    return record->handle();
  });
}

aclError aclrtCtxGetCurrentDefaultStream(aclrtStream* stream) {
  return Produce(__func__, stream, DefaultStreamHandle);
}

}  // extern "C"
}  // namespace npulink::acl
