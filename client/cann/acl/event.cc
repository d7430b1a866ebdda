#include <chrono>
#include <mutex>
#include <optional>

#include "client/cann/acl/arguments.h"
#include "client/cann/common/stream_handles.h"

namespace npulink::acl {
namespace {

using TimePoint = std::chrono::steady_clock::time_point;

bool NeverRecorded(const absl::Status& status) {
  return absl::IsFailedPrecondition(status) && !FailedTask(status);
}

absl::StatusOr<aclrtEvent> CreateEvent(bool starts_complete) {
  ASSIGN_OR_RETURN(const Context context, cann::CurrentContext());
  return cann::Runtime::Get().events.Add(
      std::make_shared<cann::EventRecord>(context.CreateEvent(), starts_complete));
}

void SetReset(cann::EventRecord& record, std::optional<Event> reset) {
  const base::Lock lock(record.mutex);
  record.reset.swap(reset);
}

absl::StatusOr<bool> IsComplete(cann::EventRecord& record) {
  const auto reached = record.event.Query();
  if (NeverRecorded(reached.status())) return record.starts_complete;
  RETURN_IF_ERROR(reached.status());
  base::Lock lock(record.mutex);
  const std::optional<Event> reset = record.reset;
  lock.unlock();
  if (!*reached || !reset) return reached->has_value();
  ASSIGN_OR_RETURN(const auto reset_reached, reset->Query());
  return !reset_reached;
}

absl::Status SynchronizeEvent(aclrtEvent handle, int32_t milliseconds) {
  ASSIGN_OR_RETURN(const auto record, FindEvent(handle));
  ASSIGN_OR_RETURN(const auto timeout, TimeoutOf(milliseconds));
  const absl::Status status = record->event.Synchronize(timeout);
  if (NeverRecorded(status)) return absl::OkStatus();
  return Meaning(status, absl::StatusCode::kDeadlineExceeded, ACL_ERROR_RT_EVENT_SYNC_TIMEOUT);
}

absl::StatusOr<TimePoint> TimeOf(const cann::EventRecord& record) {
  const auto reached = record.event.Query();
  RETURN_IF_ERROR(Meaning(reached.status(), absl::StatusCode::kFailedPrecondition,
                          ACL_ERROR_RT_INTERNAL_ERROR));
  if (*reached) return **reached;
  return Error(ACL_ERROR_RT_EVENT_TIMESTAMP_INVALID,
               "the stream has not reached the event yet; call aclrtSynchronizeEvent");
}

}  // namespace

extern "C" {

aclError aclrtCreateEvent(aclrtEvent* event) {
  return Produce(__func__, event, [] { return CreateEvent(/*starts_complete=*/false); });
}

aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t /*flag*/) {
  return Produce(__func__, event, [] { return CreateEvent(/*starts_complete=*/false); });
}

aclError aclrtCreateEventExWithFlag(aclrtEvent* event, uint32_t /*flag*/) {
  return Produce(__func__, event, [] { return CreateEvent(/*starts_complete=*/true); });
}

aclError aclrtDestroyEvent(aclrtEvent event) {
  const auto record = FindEvent(event);
  if (record.ok()) cann::Runtime::Get().events.Remove(event);
  return Report(__func__, record.status());
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) {
  return Call(__func__, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const auto record, FindEvent(event));
    ASSIGN_OR_RETURN(const StreamRef queue, FindQueue(stream));
    RETURN_IF_ERROR(queue->stream.Record(record->event));
    SetReset(*record, std::nullopt);
    return absl::OkStatus();
  });
}

aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream) {
  return Call(__func__, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const auto record, FindEvent(event));
    ASSIGN_OR_RETURN(const StreamRef queue, FindQueue(stream));
    const Event reset = queue->stream.context().CreateEvent();
    RETURN_IF_ERROR(queue->stream.Record(reset));
    SetReset(*record, reset);
    return absl::OkStatus();
  });
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) {
  return Call(__func__, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const auto record, FindEvent(event));
    ASSIGN_OR_RETURN(const StreamRef queue, FindQueue(stream));
    const absl::Status status = queue->stream.Wait(record->event);
    if (record->starts_complete && NeverRecorded(status)) return absl::OkStatus();
    return Meaning(status, absl::StatusCode::kFailedPrecondition, ACL_ERROR_RT_PARAM_INVALID);
  });
}

aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus* status) {
  return Produce(__func__, status, [&]() -> absl::StatusOr<aclrtEventRecordedStatus> {
    ASSIGN_OR_RETURN(const auto record, FindEvent(event));
    ASSIGN_OR_RETURN(const bool complete, IsComplete(*record));
    return complete ? ACL_EVENT_RECORDED_STATUS_COMPLETE : ACL_EVENT_RECORDED_STATUS_NOT_READY;
  });
}

aclError aclrtSynchronizeEvent(aclrtEvent event) {
  return Report(__func__, SynchronizeEvent(event, -1));
}

aclError aclrtSynchronizeEventWithTimeout(aclrtEvent event, int32_t timeout) {
  return Report(__func__, SynchronizeEvent(event, timeout));
}

aclError aclrtEventElapsedTime(float* ms, aclrtEvent startEvent, aclrtEvent endEvent) {
  return Produce(__func__, ms, [&]() -> absl::StatusOr<float> {
    ASSIGN_OR_RETURN(const auto start_record, FindEvent(startEvent));
    ASSIGN_OR_RETURN(const auto end_record, FindEvent(endEvent));
    ASSIGN_OR_RETURN(const TimePoint start, TimeOf(*start_record));
    ASSIGN_OR_RETURN(const TimePoint end, TimeOf(*end_record));
    return std::chrono::duration<float, std::milli>(end - start).count();
  });
}

aclError aclrtEventGetTimestamp(aclrtEvent event, uint64_t* timestamp) {
  return Produce(__func__, timestamp, [&]() -> absl::StatusOr<uint64_t> {
    ASSIGN_OR_RETURN(const auto record, FindEvent(event));
    ASSIGN_OR_RETURN(const TimePoint time, TimeOf(*record));
    return time.time_since_epoch() / std::chrono::microseconds(1);
  });
}

}  // extern "C"
}  // namespace npulink::acl
