// The C API's calls on contexts, streams and events.

#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/core/api/boundary.h"
#include "client/core/api/stream_state.h"
#include "proto/ipc/reduction.h"

struct npulink_context {
  const std::shared_ptr<npulink::internal::ContextState> state;
};

struct npulink_stream {
  const std::shared_ptr<npulink::internal::StreamState> state;
};

struct npulink_event {
  npulink::internal::EventState state;
};

struct npulink_resume {
  const npulink::Stream::Resume resume;
};

namespace npulink::internal {
namespace {

using ipc::TaskKind;

constexpr bool SameValue(auto ours, auto theirs) {
  return static_cast<int>(ours) == static_cast<int>(theirs);
}

static_assert(SameValue(NPULINK_NOR, ipc::Comparison::kNor) &&
              SameValue(NPULINK_NOR, Comparison::kNor));
static_assert(SameValue(NPULINK_HOST_FUNCTION_TASK, TaskFailure::Kind::kHostFunction));
static_assert(SameValue(NPULINK_SUM, ipc::ReduceOperation::kSum) &&
              SameValue(NPULINK_MAX, ipc::ReduceOperation::kMax) &&
              SameValue(NPULINK_MIN, ipc::ReduceOperation::kMin));
static_assert(SameValue(NPULINK_INT8, ipc::ReduceElement::kInt8) &&
              SameValue(NPULINK_INT16, ipc::ReduceElement::kInt16) &&
              SameValue(NPULINK_INT32, ipc::ReduceElement::kInt32) &&
              SameValue(NPULINK_FLOAT16, ipc::ReduceElement::kFloat16) &&
              SameValue(NPULINK_BFLOAT16, ipc::ReduceElement::kBfloat16) &&
              SameValue(NPULINK_FLOAT32, ipc::ReduceElement::kFloat32));

std::shared_ptr<void> Own(void* data, npulink_dispose dispose) {
  return {data, dispose != nullptr ? dispose : +[](void* /*data*/) {}};
}

absl::StatusOr<Deadline> DeadlineAfter(milliseconds timeout) {
  RETURN_IF_ERROR(CheckTimeout(timeout).status());
  // Far enough, and the sum cannot overflow.
  constexpr milliseconds kCentury = std::chrono::years(100);
  return Clock::now() + std::min(timeout, kCentury);
}

absl::Status SetTimeout(milliseconds timeout, ipc::Task& task) {
  if (timeout == kForever) return absl::OkStatus();
  ASSIGN_OR_RETURN(timeout, CheckTimeout(timeout));
  task.timeout_ms = static_cast<uint32_t>(timeout.count());
  return absl::OkStatus();
}

uint16_t ReductionCode(const npulink_reduction* reduction) {
  if (reduction == nullptr) return 0;
  // No operation has this value, and the daemon says so.
  constexpr uint16_t kUnknown = UINT16_MAX;
  const uint16_t code =
      ipc::EncodeReduction(static_cast<ipc::ReduceOperation>(reduction->operation),
                           static_cast<ipc::ReduceElement>(reduction->element));
  return code != 0 ? code : kUnknown;
}

absl::Status NullAddress() { return absl::InvalidArgumentError("a task's address is null"); }

absl::Status OtherSessions(const char* what) {
  return absl::InvalidArgumentError(
      absl::StrCat("the ", what, " belongs to another session than the stream"));
}

absl::Status QueueOnWord(const StreamState& stream, ipc::Task task, const uint64_t* word,
                         uint64_t value) {
  const auto address = reinterpret_cast<uintptr_t>(word);
  if (word == nullptr) return NullAddress();
  if (address % sizeof(uint64_t) != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("the word at 0x", absl::Hex(address), " is not aligned to 8 bytes"));
  }
  task.memory = {address, sizeof(uint64_t), value};
  return stream.Queue(task);
}

absl::Status QueueOnChannel(const StreamState& stream, const npulink_endpoint& endpoint,
                            ipc::Task task, const Target& target, milliseconds timeout,
                            const TaskExtras& extras = {}) {
  if (endpoint.impl != stream.impl) return OtherSessions("endpoint");
  RETURN_IF_ERROR(SetTimeout(timeout, task));
  task.transfer.endpoint = endpoint.id;
  SetTarget(task, target);
  return stream.Queue(task, extras);
}

absl::Status QueueTransfer(const StreamState& stream, const npulink_endpoint& endpoint,
                           TaskKind kind, npulink_target target, const npulink_transfer* transfer,
                           const npulink_reduction* reduction) {
  TransferArguments given;
  RETURN_IF_ERROR(given.ReadFrom(
      transfer, NPULINK_TRANSFER_CHECKSUM | NPULINK_TRANSFER_OVERLAP | NPULINK_TRANSFER_CHAINED));
  const Operand source = given.source;
  const Operand destination = given.destination;
  const ipc::Task task{.kind = kind,
                       .flags = static_cast<uint8_t>(given.task_flags | endpoint.task_flags),
                       .detail = ReductionCode(reduction),
                       .transfer = {}};
  return QueueOnChannel(stream, endpoint, task, TargetOf(target), given.timeout,
                        {&source, &destination});
}

absl::Status QueueOnEvent(const StreamState& stream, TaskKind kind, EventState& event) {
  if (event.context->first.impl != stream.impl) return OtherSessions("event");
  return stream.Queue({.kind = kind}, {.event = &event.record});
}

}  // namespace

extern "C" {

bool npulink_error_failed_task(const npulink_error* error, npulink_task_failure* failure) {
  const auto payload = detail::ToStatus(error).GetPayload(kTaskFailureUrl);
  if (!payload) return false;
  const std::vector<std::string> fields = absl::StrSplit(std::string(*payload), ' ');
  return fields.size() == 3 && absl::SimpleAtoi(fields[0], &failure->kind) &&
         absl::SimpleAtoi(fields[1], &failure->stream) &&
         absl::SimpleAtoi(fields[2], &failure->task);
}

npulink_error* npulink_context_create(npulink_session* session, int device,
                                      npulink_context** context) {
  return Serve({session, context}, [&] {
    ASSIGN_OR_RETURN(const int node_id, session->impl->connection().devices().NodeId(device));
    auto state = std::make_shared<ContextState>(session->impl, device);
    v1::CreateContextRequest request;
    request.set_context(state->first.record->id);
    request.set_device(node_id);
    v1::CreateContextResponse response;
    RETURN_IF_ERROR(state->first.Create(request, response));
    *context = new npulink_context{std::move(state)};
    return absl::OkStatus();
  });
}

void npulink_context_release(npulink_context* context) { delete context; }

bool npulink_context_equal(const npulink_context* one, const npulink_context* other) {
  return one->state == other->state;
}

int npulink_context_device(const npulink_context* context) {
  return context->state->first.record->context->device;
}

npulink_stream* npulink_context_default_stream(const npulink_context* context) {
  return new npulink_stream{{context->state, &context->state->first}};
}

npulink_error* npulink_context_create_stream(npulink_context* context, int priority,
                                             npulink_stream** stream) {
  return Serve({context, stream}, [&] {
    const StreamState& first = context->state->first;
    auto state = std::make_shared<StreamState>(
        first.impl,
        first.table().Add(first.record->context, first.record->context->device, priority),
        *context->state, context->state);
    v1::CreateStreamRequest request;
    request.set_context(first.record->id);
    request.set_stream(state->record->id);
    request.set_priority(priority);
    v1::CreateStreamResponse response;
    RETURN_IF_ERROR(state->Create(request, response));
    *stream = new npulink_stream{std::move(state)};
    return absl::OkStatus();
  });
}

npulink_event* npulink_context_create_event(npulink_context* context) {
  return new npulink_event{EventState(context->state)};
}

npulink_error* npulink_context_synchronize(npulink_context* context, int64_t timeout_ms) {
  return Serve({context}, [&] {
    ASSIGN_OR_RETURN(const Deadline deadline, DeadlineAfter(milliseconds(timeout_ms)));
    const StreamState& first = context->state->first;
    return first.table().Synchronize(first.record, /*whole_context=*/true, deadline);
  });
}

npulink_error* npulink_context_recover(npulink_context* context) {
  return Serve({context}, [&] { return context->state->first.Abort(/*recover_context=*/true); });
}

void npulink_context_on_failure(npulink_context* context, npulink_handler handler, void* data,
                                npulink_dispose dispose) {
  const std::shared_ptr<void> held = Own(data, dispose);
  if (InForkedChild()) return;
  FailureHandler function;
  if (handler != nullptr) {
    function = [handler, held](const absl::Status& failure) {
      handler(held.get(), detail::ToError(failure).get());
    };
  }
  const StreamState& first = context->state->first;
  first.table().SetHandler(*first.record->context, std::move(function));
}

void npulink_event_release(npulink_event* event) { delete event; }

npulink_context* npulink_event_context(const npulink_event* event) {
  return new npulink_context{event->state.context};
}

npulink_error* npulink_event_synchronize(npulink_event* event, int64_t timeout_ms) {
  return Serve({event}, [&] {
    ASSIGN_OR_RETURN(const Deadline deadline, DeadlineAfter(milliseconds(timeout_ms)));
    return event->state.context->first.table().Synchronize(event->state.record, deadline);
  });
}

npulink_error* npulink_event_query(npulink_event* event, bool* reached, int64_t* time_ns) {
  return Serve({event, reached, time_ns}, [&] {
    ASSIGN_OR_RETURN(const auto time,
                     event->state.context->first.table().Query(event->state.record));
    *reached = time.has_value();
    *time_ns = time ? std::chrono::nanoseconds(time->time_since_epoch()).count() : 0;
    return absl::OkStatus();
  });
}

void npulink_stream_release(npulink_stream* stream) { delete stream; }

uint32_t npulink_stream_id(const npulink_stream* stream) { return stream->state->record->id; }

int npulink_stream_priority(const npulink_stream* stream) {
  return stream->state->record->priority;
}

npulink_context* npulink_stream_context(const npulink_stream* stream) {
  return new npulink_context{stream->state->context.shared_from_this()};
}

npulink_error* npulink_stream_set_failure_mode(npulink_stream* stream, int mode) {
  return Serve({stream}, [&] {
    v1::SetFailureModeRequest request;
    request.set_stream(stream->state->record->id);
    if (mode == NPULINK_CONTINUE_ON_FAILURE) request.set_mode(v1::CONTINUE_ON_FAILURE);
    if (mode == NPULINK_STOP_ON_FAILURE) request.set_mode(v1::STOP_ON_FAILURE);
    v1::SetFailureModeResponse response;
    return stream->state->Call(request, response);
  });
}

npulink_error* npulink_stream_failure_mode(npulink_stream* stream, int* mode) {
  return Serve({stream, mode}, [&] {
    // An operator may have set it.
    v1::GetFailureModeRequest request;
    request.set_stream(stream->state->record->id);
    v1::GetFailureModeResponse response;
    RETURN_IF_ERROR(stream->state->Call(request, response));
    *mode = response.mode() == v1::STOP_ON_FAILURE ? NPULINK_STOP_ON_FAILURE
                                                   : NPULINK_CONTINUE_ON_FAILURE;
    return absl::OkStatus();
  });
}

npulink_error* npulink_stream_copy(npulink_stream* stream, void* destination, const void* source,
                                   size_t bytes, const npulink_reduction* reduction) {
  return Serve({stream}, [&] {
    if (bytes != 0 && (destination == nullptr || source == nullptr)) return NullAddress();
    const auto to = reinterpret_cast<uintptr_t>(destination);
    const auto from = reinterpret_cast<uintptr_t>(source);
    // Chunks move in any order, so the result would be neither's bytes.
    if (to != from && std::max(to, from) - std::min(to, from) < bytes) {
      return absl::InvalidArgumentError(
          "the source and the destination of a copy overlap; copy through other memory");
    }
    return stream->state->Queue({.kind = TaskKind::kCopyMemory,
                                 .detail = ReductionCode(reduction),
                                 .memory = {to, bytes, from}});
  });
}

npulink_error* npulink_stream_fill(npulink_stream* stream, void* destination, uint8_t value,
                                   size_t bytes) {
  return Serve({stream}, [&] {
    if (bytes != 0 && destination == nullptr) return NullAddress();
    return stream->state->Queue(
        {.kind = TaskKind::kFill,
         .memory = {reinterpret_cast<uintptr_t>(destination), bytes, value}});
  });
}

npulink_error* npulink_stream_write_value(npulink_stream* stream, uint64_t* word, uint64_t value) {
  return Serve({stream}, [&] {
    return QueueOnWord(*stream->state, {.kind = TaskKind::kWriteValue}, word, value);
  });
}

npulink_error* npulink_stream_add_value(npulink_stream* stream, uint64_t* word, uint64_t value) {
  return Serve({stream}, [&] {
    return QueueOnWord(*stream->state, {.kind = TaskKind::kAddValue}, word, value);
  });
}

npulink_error* npulink_stream_wait_value(npulink_stream* stream, const uint64_t* word,
                                         int comparison, uint64_t value, int64_t timeout_ms) {
  return Serve({stream}, [&] {
    // The daemon refuses what is no comparison.
    ipc::Task task{.kind = TaskKind::kWaitValue,
                   .detail = static_cast<uint16_t>(std::min<unsigned>(comparison, UINT16_MAX))};
    RETURN_IF_ERROR(SetTimeout(milliseconds(timeout_ms), task));
    return QueueOnWord(*stream->state, task, word, value);
  });
}

npulink_error* npulink_stream_pull(npulink_stream* stream, const npulink_endpoint* endpoint,
                                   npulink_target target, const npulink_transfer* transfer,
                                   const npulink_reduction* reduction) {
  return Serve({stream, endpoint}, [&] {
    return QueueTransfer(*stream->state, *endpoint, TaskKind::kPull, target, transfer, reduction);
  });
}

npulink_error* npulink_stream_push(npulink_stream* stream, const npulink_endpoint* endpoint,
                                   npulink_target target, const npulink_transfer* transfer,
                                   const npulink_reduction* reduction) {
  return Serve({stream, endpoint}, [&] {
    return QueueTransfer(*stream->state, *endpoint, TaskKind::kPush, target, transfer, reduction);
  });
}

npulink_error* npulink_stream_signal(npulink_stream* stream, const npulink_endpoint* endpoint,
                                     uint64_t channel, uint32_t index) {
  return Serve({stream, endpoint}, [&] {
    return QueueOnChannel(*stream->state, *endpoint,
                          {.kind = TaskKind::kSignal, .transfer = {.signal = index}},
                          ChannelId{channel}, kForever);
  });
}

npulink_error* npulink_stream_wait_signal(npulink_stream* stream, const npulink_endpoint* endpoint,
                                          uint64_t channel, uint32_t index, int64_t timeout_ms) {
  return Serve({stream, endpoint}, [&] {
    return QueueOnChannel(*stream->state, *endpoint,
                          {.kind = TaskKind::kWaitSignal, .transfer = {.signal = index}},
                          ChannelId{channel}, milliseconds(timeout_ms));
  });
}

npulink_error* npulink_stream_record(npulink_stream* stream, npulink_event* event) {
  return Serve({stream, event},
               [&] { return QueueOnEvent(*stream->state, TaskKind::kRecord, event->state); });
}

npulink_error* npulink_stream_wait(npulink_stream* stream, npulink_event* event) {
  return Serve({stream, event},
               [&] { return QueueOnEvent(*stream->state, TaskKind::kWaitRecord, event->state); });
}

npulink_error* npulink_stream_defer(npulink_stream* stream, npulink_host_function function,
                                    void* data, npulink_dispose dispose) {
  HostFunction call = [function, held = Own(data, dispose)](Stream::Resume resume) {
    function(held.get(), new npulink_resume{std::move(resume)});
  };
  return Serve({stream}, [&] {
    if (function == nullptr) return absl::InvalidArgumentError("the host function is empty");
    return stream->state->Queue({.kind = TaskKind::kHostFunction}, {.function = &call});
  });
}

void npulink_resume_finish(npulink_resume* resume, const npulink_error* result) {
  resume->resume(detail::ToStatus(result));
}

void npulink_resume_release(npulink_resume* resume) { delete resume; }

npulink_error* npulink_stream_synchronize(npulink_stream* stream, int64_t timeout_ms) {
  return Serve({stream}, [&] {
    ASSIGN_OR_RETURN(const Deadline deadline, DeadlineAfter(milliseconds(timeout_ms)));
    return stream->state->table().Synchronize(stream->state->record, /*whole_context=*/false,
                                              deadline);
  });
}

npulink_error* npulink_stream_query(npulink_stream* stream, bool* idle) {
  return Serve({stream, idle},
               [&] { return Give(stream->state->table().Query(*stream->state->record), idle); });
}

npulink_error* npulink_stream_abort(npulink_stream* stream) {
  return Serve({stream}, [&] { return stream->state->Abort(/*recover_context=*/false); });
}

}  // extern "C"

}  // namespace npulink::internal
