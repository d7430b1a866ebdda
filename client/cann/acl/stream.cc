#include <algorithm>

#include "absl/strings/str_cat.h"
#include "client/cann/acl/arguments.h"
#include "client/cann/common/stream_handles.h"
#include "client/core/api/private.h"

namespace npulink::acl {
namespace {

constexpr uint32_t kLastPriority = 7;
constexpr uint32_t kStreamFlags = ACL_STREAM_FAST_LAUNCH | ACL_STREAM_FAST_SYNC |
                                  ACL_STREAM_PERSISTENT | ACL_STREAM_HUGE |
                                  ACL_STREAM_CPU_SCHEDULE | ACL_STREAM_DEVICE_USE_ONLY;

absl::StatusOr<aclrtStream> CreateStream(uint32_t priority, uint32_t flags) {
  ASSIGN_OR_RETURN(const Context context, cann::CurrentContext());
  const auto stream = context.CreateStream(static_cast<int>(std::min(priority, kLastPriority)));
  RETURN_IF_ERROR(Meaning(stream.status(), absl::StatusCode::kResourceExhausted,
                          ACL_ERROR_RT_NO_STREAM_RESOURCE));
  cann::Runtime& runtime = cann::Runtime::Get();
  void* const handle = runtime.streams.Add(
      std::make_shared<cann::StreamRecord>(*stream, /*owned=*/true, flags & kStreamFlags));
  runtime.listeners.TellStreamState(handle, ACL_RT_STREAM_STATE_CREATE_POST);
  return handle;
}

absl::Status AbortStream(const Stream& stream) {
  absl::Status status = stream.Abort();
  cann::Runtime::Get().reports.Drop(stream.id());
  return status;
}

enum class Tasks { kAwait, kDrop };

absl::Status DestroyStream(aclrtStream handle, Tasks tasks) {
  RETURN_IF_ERROR(Required(handle != nullptr, "the stream"));
  ASSIGN_OR_RETURN(const StreamRef record, FindCurrentStream(handle));
  if (!record->owned_by_program) {
    return absl::InvalidArgumentError(
        "a default stream goes with its context, and that of an HCOMM thread with the thread");
  }
  // A failure, of a task or of the daemon, must not keep a program from cleaning up. Only tasks
  // that may still run do.
  absl::Status ended =
      tasks == Tasks::kAwait ? record->stream.Synchronize(kForever) : AbortStream(record->stream);
  if (absl::IsDataLoss(ended) && !FailedTask(ended)) return ended;
  return cann::Runtime::Get().RemoveStream(handle) ? absl::OkStatus() : FindStream(handle).status();
}

absl::Status SynchronizeStream(aclrtStream handle, int32_t milliseconds) {
  ASSIGN_OR_RETURN(const auto timeout, TimeoutOf(milliseconds));
  ASSIGN_OR_RETURN(const StreamRef record, FindStream(handle));
  return Meaning(record->stream.Synchronize(timeout), absl::StatusCode::kDeadlineExceeded,
                 ACL_ERROR_RT_STREAM_SYNC_TIMEOUT);
}

absl::Status SetFailureMode(aclrtStream handle, uint64_t number) {
  ASSIGN_OR_RETURN(const Session session, Session::Default());
  RETURN_IF_ERROR(extension::CheckCallAvailable(session, "aclrtSetStreamFailureMode"));
  if (handle == nullptr) {
    RETURN_IF_ERROR(Meaning(
        extension::CheckCallAvailable(session, "aclrtSetStreamFailureMode on the default stream"),
        absl::StatusCode::kUnimplemented, ACL_ERROR_RT_PARAM_INVALID));
  }
  ASSIGN_OR_RETURN(const StreamRef record, FindStream(handle));
  if (number != ACL_CONTINUE_ON_FAILURE && number != ACL_STOP_ON_FAILURE) {
    return absl::InvalidArgumentError(absl::StrCat(
        "mode ", number, " is not ACL_CONTINUE_ON_FAILURE (0) or ACL_STOP_ON_FAILURE (1)"));
  }
  if ((record->flags & ACL_STREAM_DEVICE_USE_ONLY) != 0) {
    return absl::UnimplementedError("a stream with ACL_STREAM_DEVICE_USE_ONLY has no failure mode");
  }
  const auto mode = number == ACL_STOP_ON_FAILURE ? FailureMode::kStop : FailureMode::kContinue;
  if (absl::Status current = CheckCurrent(record->stream); !current.ok()) {
    // The vendor lets a call from another context pass if it asks for the present mode.
    ASSIGN_OR_RETURN(const FailureMode present, record->stream.failure_mode());
    if (present != mode) return current;
  }
  return record->stream.SetFailureMode(mode);
}

absl::Status UnknownAttribute(aclrtStreamAttr attribute) {
  return absl::InvalidArgumentError(absl::StrCat("attribute ", attribute, " is not one of 1 to 5"));
}

absl::Status SetAttribute(aclrtStream handle, aclrtStreamAttr attribute,
                          const aclrtStreamAttrValue* value) {
  RETURN_IF_ERROR(Required(value != nullptr, "the value"));
  if (attribute == ACL_STREAM_ATTR_FAILURE_MODE) return SetFailureMode(handle, value->failureMode);
  ASSIGN_OR_RETURN(const StreamRef record, FindStream(handle));
  switch (attribute) {
    case ACL_STREAM_ATTR_FLOAT_OVERFLOW_CHECK:
      record->overflow_switch = value->overflowSwitch;
      return absl::OkStatus();
    case ACL_STREAM_ATTR_USER_CUSTOM_TAG:
      record->custom_tag = value->userCustomTag;
      return absl::OkStatus();
    case ACL_STREAM_ATTR_CACHE_OP_INFO:
      record->cache_op_info = value->cacheOpInfoSwitch;
      return absl::OkStatus();
    case ACL_STREAM_ATTR_PRIORITY:
      if (static_cast<int>(std::min(value->streamPriority, kLastPriority)) ==
          record->stream.priority()) {
        return absl::OkStatus();
      }
      return absl::UnimplementedError(
          "a stream's priority is fixed; give it to aclrtCreateStreamWithConfig");
    default:
      return UnknownAttribute(attribute);
  }
}

absl::StatusOr<aclrtStreamAttrValue> GetAttribute(aclrtStream handle, aclrtStreamAttr attribute) {
  ASSIGN_OR_RETURN(const StreamRef record, FindStream(handle));
  aclrtStreamAttrValue value{.reserve = {}};
  switch (attribute) {
    case ACL_STREAM_ATTR_FAILURE_MODE: {
      ASSIGN_OR_RETURN(const FailureMode mode, record->stream.failure_mode());
      value.failureMode =
          mode == FailureMode::kStop ? ACL_STOP_ON_FAILURE : ACL_CONTINUE_ON_FAILURE;
      return value;
    }
    case ACL_STREAM_ATTR_FLOAT_OVERFLOW_CHECK:
      value.overflowSwitch = record->overflow_switch;
      return value;
    case ACL_STREAM_ATTR_USER_CUSTOM_TAG:
      value.userCustomTag = record->custom_tag;
      return value;
    case ACL_STREAM_ATTR_CACHE_OP_INFO:
      value.cacheOpInfoSwitch = record->cache_op_info;
      return value;
    case ACL_STREAM_ATTR_PRIORITY:
      value.streamPriority = record->stream.priority();
      return value;
    default:
      return UnknownAttribute(attribute);
  }
}

// A call whose result `read` takes from the stream's record.
template <typename T, typename Read>
aclError ReadStream(const char* call, aclrtStream handle, T* result, Read read) {
  return Produce(call, result, [&]() -> absl::StatusOr<T> {
    ASSIGN_OR_RETURN(const StreamRef record, FindStream(handle));
    return static_cast<T>(read(*record));
  });
}

}  // namespace

extern "C" {

aclError aclrtCreateStream(aclrtStream* stream) {
  return Produce(__func__, stream, [] { return CreateStream(0, 0); });
}

aclError aclrtCreateStreamWithConfig(aclrtStream* stream, uint32_t priority, uint32_t flag) {
  return Produce(__func__, stream, [&] { return CreateStream(priority, flag); });
}

aclError aclrtDestroyStream(aclrtStream stream) {
  return Report(__func__, DestroyStream(stream, Tasks::kAwait));
}

aclError aclrtDestroyStreamForce(aclrtStream stream) {
  return Report(__func__, DestroyStream(stream, Tasks::kDrop));
}

aclError aclrtSynchronizeStream(aclrtStream stream) {
  return Report(__func__, SynchronizeStream(stream, -1));
}

aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t timeout) {
  return Report(__func__, SynchronizeStream(stream, timeout));
}

aclError aclrtStreamQuery(aclrtStream stream, aclrtStreamStatus* status) {
  return Produce(__func__, status, [&]() -> absl::StatusOr<aclrtStreamStatus> {
    ASSIGN_OR_RETURN(const StreamRef record, FindStream(stream));
    ASSIGN_OR_RETURN(const bool idle, record->stream.Query());
    return idle ? ACL_STREAM_STATUS_COMPLETE : ACL_STREAM_STATUS_NOT_READY;
  });
}

aclError aclrtStreamAbort(aclrtStream stream) {
  const auto record = FindCurrentStream(stream);
  return Report(__func__, record.ok() ? AbortStream((*record)->stream) : record.status());
}

aclError aclrtStreamStop(aclrtStream stream) {
  return Call(__func__, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const StreamRef record, FindCurrentStream(stream));
    if ((record->flags & ACL_STREAM_DEVICE_USE_ONLY) != 0) return AbortStream(record->stream);
    return absl::InvalidArgumentError(
        "the stream was created without ACL_STREAM_DEVICE_USE_ONLY; use aclrtStreamAbort");
  });
}

aclError aclrtSetStreamFailureMode(aclrtStream stream, uint64_t mode) {
  return Report(__func__, SetFailureMode(stream, mode));
}

aclError aclrtSetStreamAttribute(aclrtStream stream, aclrtStreamAttr stmAttrType,
                                 aclrtStreamAttrValue* value) {
  return Report(__func__, SetAttribute(stream, stmAttrType, value));
}

aclError aclrtGetStreamAttribute(aclrtStream stream, aclrtStreamAttr stmAttrType,
                                 aclrtStreamAttrValue* value) {
  return Produce(__func__, value, [&] { return GetAttribute(stream, stmAttrType); });
}

aclError aclrtStreamGetId(aclrtStream stream, int32_t* streamId) {
  return ReadStream(__func__, stream, streamId, [](auto& record) { return record.stream.id(); });
}

aclError aclrtStreamGetFlags(aclrtStream stream, uint32_t* flags) {
  return ReadStream(__func__, stream, flags, [](auto& record) { return record.flags; });
}

aclError aclrtStreamGetPriority(aclrtStream stream, uint32_t* priority) {
  return ReadStream(__func__, stream, priority,
                    [](auto& record) { return record.stream.priority(); });
}

}  // extern "C"
}  // namespace npulink::acl
