// The calls through which the program's own functions are run.

#include <pthread.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cann/acl/arguments.h"

namespace npulink::acl {
namespace {

absl::Status LaunchCallback(aclrtCallback function, void* argument, aclrtCallbackBlockType type,
                            aclrtStream handle) {
  RETURN_IF_ERROR(Required(function != nullptr, "the callback"));
  if (type != ACL_CALLBACK_NO_BLOCK && type != ACL_CALLBACK_BLOCK) {
    return Error(ACL_ERROR_INVALID_PARAM, absl::StrCat("block type ", type, " is not 0 or 1"));
  }
  ASSIGN_OR_RETURN(const StreamRef queue, FindQueue(handle));
  const uint32_t stream = queue->stream.id();
  const std::optional<uint64_t> thread = cann::Runtime::Get().reports.ThreadOf(stream);
  if (!thread) {
    // A stopped context's failure comes first.
    RETURN_IF_ERROR(queue->stream.Query().status());
    return Error(ACL_ERROR_RT_STREAM_NO_CB_REG,
                 "no thread serves the stream; call aclrtSubscribeReport");
  }
  return queue->stream.Defer([=](const Stream::Resume& resume) {
    cann::Reports& reports = cann::Runtime::Get().reports;
    if (type == ACL_CALLBACK_NO_BLOCK) {
      reports.Post(stream, *thread, [=] { function(argument); });
      resume(absl::OkStatus());
      return;
    }
    reports.Post(stream, *thread, [=] {
      function(argument);
      resume(absl::OkStatus());
    });
  });
}

absl::Status ChangeListeners(void (cann::Listeners::*change)(aclrtExceptionInfoCallback),
                             aclrtExceptionInfoCallback callback) {
  RETURN_IF_ERROR(Required(callback != nullptr, "the callback"));
  ASSIGN_OR_RETURN(cann::Runtime* const runtime, AttachedRuntime());
  (runtime->listeners.*change)(callback);
  return absl::OkStatus();
}

uint32_t ReadFailure(const aclrtExceptionInfo* info, uint32_t cann::FailureInfo::*field) {
  const auto runtime = AttachedRuntime();
  const auto failure = runtime.ok() ? (*runtime)->listeners.failures().Find(info) : nullptr;
  return failure == nullptr ? UINT32_MAX : (*failure).*field;
}

}  // namespace

extern "C" {

aclError aclrtLaunchHostFunc(aclrtStream stream, aclrtHostFunc fn, void* args) {
  return Call(__func__, [&]() -> absl::Status {
    RETURN_IF_ERROR(Required(fn != nullptr, "the function"));
    ASSIGN_OR_RETURN(const StreamRef queue, FindQueue(stream));
    return queue->stream.Call([=] {
      fn(args);
      return absl::OkStatus();
    });
  });
}

aclError aclrtSubscribeReport(uint64_t threadId, aclrtStream stream) {
  return Call(__func__, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const StreamRef record, FindStream(stream));
    if (cann::Runtime::Get().reports.Subscribe(record->stream.id(), threadId)) {
      return absl::OkStatus();
    }
    return Error(ACL_ERROR_RT_STREAM_SUBSCRIBE,
                 "a thread serves the stream already; call aclrtUnSubscribeReport");
  });
}

aclError aclrtUnSubscribeReport(uint64_t threadId, aclrtStream stream) {
  return Call(__func__, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const StreamRef record, FindStream(stream));
    if (cann::Runtime::Get().reports.Unsubscribe(record->stream.id(), threadId)) {
      return absl::OkStatus();
    }
    return Error(ACL_ERROR_RT_STREAM_SUBSCRIBE,
                 absl::StrCat("thread ", threadId, " does not serve the stream"));
  });
}

aclError aclrtLaunchCallback(aclrtCallback fn, void* userData, aclrtCallbackBlockType blockType,
                             aclrtStream stream) {
  return Report(__func__, LaunchCallback(fn, userData, blockType, stream));
}

aclError aclrtProcessReport(int32_t timeout) {
  return Call(__func__, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const auto patience, TimeoutOf(timeout, ACL_ERROR_INVALID_PARAM));
    ASSIGN_OR_RETURN(cann::Runtime* const runtime, AttachedRuntime());
    const auto callback = runtime->reports.Take(pthread_self(), patience);
    if (!callback.ok()) {
      return Error(absl::IsNotFound(callback.status()) ? ACL_ERROR_RT_THREAD_SUBSCRIBE
                                                       : ACL_ERROR_RT_REPORT_TIMEOUT,
                   callback.status().message());
    }
    (*callback)();
    return absl::OkStatus();
  });
}

aclError aclrtRegStreamStateCallback(const char* regName, aclrtStreamStateCallback callback,
                                     void* args) {
  return Call(__func__, [&]() -> absl::Status {
    RETURN_IF_ERROR(Required(regName != nullptr, "the name"));
    ASSIGN_OR_RETURN(cann::Runtime* const runtime, AttachedRuntime());
    runtime->listeners.SetForStreams(regName, callback, args);
    return absl::OkStatus();
  });
}

aclError aclrtSetExceptionInfoCallback(aclrtExceptionInfoCallback callback) {
  cann::Runtime::Get().listeners.SetForFailures(callback);
  return ACL_SUCCESS;
}

aclError aclrtExceptionInfoCallbackRegister(aclrtExceptionInfoCallback callback) {
  return Report(__func__, ChangeListeners(&cann::Listeners::AddForFailures, callback));
}

aclError aclrtExceptionInfoCallbackUnregister(aclrtExceptionInfoCallback callback) {
  return Report(__func__, ChangeListeners(&cann::Listeners::RemoveForFailures, callback));
}

uint32_t aclrtGetTaskIdFromExceptionInfo(const aclrtExceptionInfo* info) {
  return ReadFailure(info, &cann::FailureInfo::task);
}

uint32_t aclrtGetStreamIdFromExceptionInfo(const aclrtExceptionInfo* info) {
  return ReadFailure(info, &cann::FailureInfo::stream);
}

uint32_t aclrtGetThreadIdFromExceptionInfo(const aclrtExceptionInfo* info) {
  return ReadFailure(info, &cann::FailureInfo::thread);
}

uint32_t aclrtGetDeviceIdFromExceptionInfo(const aclrtExceptionInfo* info) {
  return ReadFailure(info, &cann::FailureInfo::device);
}

uint32_t aclrtGetErrorCodeFromExceptionInfo(const aclrtExceptionInfo* info) {
  return ReadFailure(info, &cann::FailureInfo::code);
}

}  // extern "C"
}  // namespace npulink::acl
