#include "client/cann/acl/arguments.h"

#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "client/cann/common/current_device.h"
#include "client/cann/common/stream_handles.h"

namespace npulink::acl {
namespace {

template <typename T>
absl::StatusOr<std::shared_ptr<T>> Lookup(const cann::HandleTable<T>& table, const void* handle,
                                          absl::string_view kind) {
  if (handle == nullptr) return Required(false, absl::StrCat("the ", kind));
  RETURN_IF_ERROR(AttachedRuntime().status());
  if (auto record = table.Find(handle)) return record;
  return Error(ACL_ERROR_RT_INVALID_HANDLE,
               absl::StrCat("0x", absl::Hex(handle), " names no ", kind,
                            " of this process; it may have been destroyed"));
}

}  // namespace

absl::Status Required(bool present, absl::string_view name) {
  if (present) return absl::OkStatus();
  return Error(ACL_ERROR_INVALID_PARAM, absl::StrCat(name, " is null"));
}

absl::Status CheckDeviceId(int32_t device) {
  return Meaning(cann::CheckDevice(device), absl::StatusCode::kInvalidArgument,
                 ACL_ERROR_RT_INVALID_DEVICEID);
}

absl::StatusOr<std::chrono::milliseconds> TimeoutOf(int32_t milliseconds, aclError refusal) {
  if (milliseconds == -1) return kForever;
  if (milliseconds > 0) return std::chrono::milliseconds(milliseconds);
  return Error(refusal, absl::StrCat("the time-out is ", milliseconds,
                                     " ms; it must be positive, or -1 for none"));
}

absl::StatusOr<cann::Runtime*> AttachedRuntime() {
  RETURN_IF_ERROR(Session::Default().status());
  return &cann::Runtime::Get();
}

absl::StatusOr<std::shared_ptr<cann::ContextRecord>> FindContext(aclrtContext handle) {
  return Lookup(cann::Runtime::Get().contexts.table(), handle, "context");
}

absl::StatusOr<std::shared_ptr<cann::EventRecord>> FindEvent(aclrtEvent handle) {
  return Lookup(cann::Runtime::Get().events, handle, "event");
}

absl::StatusOr<aclrtStream> DefaultStreamHandle() {
  ASSIGN_OR_RETURN(const auto context, cann::Runtime::Get().contexts.Current());
  ASSIGN_OR_RETURN(const auto opened, context->Open());
  return opened.default_stream;
}

absl::StatusOr<StreamRef> FindStream(aclrtStream handle) {
  if (handle == nullptr) {
    ASSIGN_OR_RETURN(handle, DefaultStreamHandle());
  }
  return Lookup(cann::Runtime::Get().streams, handle, "stream");
}

absl::StatusOr<StreamRef> FindCurrentStream(aclrtStream handle) {
  ASSIGN_OR_RETURN(StreamRef record, FindStream(handle));
  if (handle != nullptr) RETURN_IF_ERROR(CheckCurrent(record->stream));
  return record;
}

absl::StatusOr<StreamRef> FindQueue(aclrtStream handle) {
  static thread_local const auto thread = static_cast<uint32_t>(gettid());
  ASSIGN_OR_RETURN(StreamRef record, FindCurrentStream(handle));
  record->last_thread.store(thread, std::memory_order_relaxed);
  return record;
}

absl::Status CheckCurrent(const Stream& stream) {
  ASSIGN_OR_RETURN(const Context current, cann::CurrentContext());
  if (stream.context() == current) return absl::OkStatus();
  return Error(ACL_ERROR_RT_STREAM_CONTEXT,
               absl::StrCat("stream ", stream.id(),
                            " belongs to another context; call aclrtSetCurrentContext"));
}

}  // namespace npulink::acl
