#include "client/cann/common/listeners.h"

#include <memory>
#include <vector>

#include "client/cann/common/runtime.h"

namespace npulink::cann {

std::optional<aclError> TaskCodeOf(const absl::Status& status) {
  const std::optional<TaskFailure> failure = FailedTask(status);
  if (!failure) return std::nullopt;
  // For these, it can only be the daemon that has gone.
  if (absl::IsUnavailable(status) &&
      (failure->kind == TaskFailure::Kind::kMemory || failure->kind == TaskFailure::Kind::kWait)) {
    return ACL_ERROR_RT_DRV_INTERNAL_ERROR;
  }
  switch (failure->kind) {
    case TaskFailure::Kind::kMemory:
      return ACL_ERROR_RT_SYS_DMA;
    case TaskFailure::Kind::kChannel:
      return ACL_ERROR_RT_LINK_ERROR;
    case TaskFailure::Kind::kWait:
      return absl::IsDeadlineExceeded(status) ? ACL_ERROR_RT_TASK_TIMEOUT
                                              : ACL_ERROR_RT_STREAM_ABORT;
    case TaskFailure::Kind::kHostFunction:
      return ACL_ERROR_RT_AICPU_EXCEPTION;
  }
  return ACL_ERROR_RT_TS_ERROR;
}

void Listeners::AddForFailures(aclrtExceptionInfoCallback callback) {
  const base::Lock lock(mutex_);
  for_failures_.insert(callback);
}

void Listeners::RemoveForFailures(aclrtExceptionInfoCallback callback) {
  const base::Lock lock(mutex_);
  for_failures_.erase(callback);
}

void Listeners::SetForStreams(const std::string& name, aclrtStreamStateCallback callback,
                              void* argument) {
  const base::Lock lock(mutex_);
  if (callback == nullptr) {
    for_streams_.erase(name);
  } else {
    for_streams_[name] = {callback, argument};
  }
}

void Listeners::TellFailure(int device, const absl::Status& status) {
  base::Lock lock(mutex_);
  std::vector<aclrtExceptionInfoCallback> callbacks(for_failures_.begin(), for_failures_.end());
  lock.unlock();
  if (const aclrtExceptionInfoCallback single = single_) callbacks.push_back(single);
  const std::optional<TaskFailure> failure = FailedTask(status);
  if (callbacks.empty() || !failure) return;

  FailureInfo info{.task = static_cast<uint32_t>(failure->task),
                   .stream = failure->stream,
                   .device = static_cast<uint32_t>(device),
                   .code = static_cast<uint32_t>(*TaskCodeOf(status))};
  for (const auto& [handle, record] : Runtime::Get().streams.All()) {
    if (record->stream.id() == info.stream) info.thread = record->last_thread;
  }
  void* const handle = failures_.Add(std::make_shared<FailureInfo>(info));
  for (const auto callback : callbacks) callback(static_cast<aclrtExceptionInfo*>(handle));
  failures_.Remove(handle);
}

void Listeners::TellStreamState(aclrtStream stream, aclrtStreamState state) {
  base::Lock lock(mutex_);
  const auto listeners = for_streams_;
  lock.unlock();
  for (const auto& [name, listener] : listeners) listener.first(stream, state, listener.second);
}

}  // namespace npulink::cann
