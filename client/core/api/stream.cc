#include "npulink/stream.h"

#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/core/base/fork_guard.h"
#include "client/core/ring/timed_task.h"
#include "client/core/session/session_impl.h"
#include "npulink/v1/stream.pb.h"
#include "proto/base/status_macros.h"
#include "proto/ipc/reduction.h"

namespace npulink {
namespace internal {

// Owns a stream in the ledger and in the daemon.
class StreamState {
 public:
  StreamState(std::shared_ptr<SessionImpl> session, std::shared_ptr<StreamRecord> entry,
              ContextState& parent, std::shared_ptr<ContextState> hold)
      : impl(std::move(session)),
        record(std::move(entry)),
        context(parent),
        hold_(std::move(hold)) {}
  StreamState(const StreamState&) = delete;
  StreamState& operator=(const StreamState&) = delete;

  // Also after a failed creation, since a daemon that did not answer may have made it.
  ~StreamState() {
    if (InForkedChild()) return;
    Abort(/*recover_context=*/false).IgnoreError();
    if (hold_ == nullptr) table().SetHandler(*record->context, nullptr);
    const std::vector<uint32_t> ids = table().Remove(*record);
    v1::DestroyStreamsRequest request;
    request.mutable_streams()->Add(ids.begin(), ids.end());
    v1::DestroyStreamsResponse response;
    if (!impl->connection().daemon()->CallToRelease(request, response, kDestroyTimeout).ok()) {
      table().RetryDestroying(ids);
    }
  }

  StreamTable& table() const { return impl->streams(); }

  absl::Status Abort(bool recover_context) const {
    RETURN_IF_ERROR(CheckNotForked());
    return impl->connection().daemon()->cleanup_budget().Bound(
        kAbortTimeout,
        [&](Deadline deadline) { return table().Abort(record, recover_context, deadline); });
  }

  absl::Status Queue(const ipc::Task& task, const TaskExtras& extras = {}) const {
    RETURN_IF_ERROR(CheckNotForked());
    return table().Queue(record, task, extras);
  }

  template <typename Request>
  absl::Status Call(Request& request, google::protobuf::Message& response) const {
    RETURN_IF_ERROR(CheckNotForked());
    return impl->connection().Call(request, response, kControlTimeout);
  }

  // The ledger has it already, so a restarted daemon may have been told of it meanwhile.
  template <typename Request>
  absl::Status Create(Request& request, google::protobuf::Message& response) const {
    absl::Status status = Call(request, response);
    return absl::IsAlreadyExists(status) ? absl::OkStatus() : status;
  }

  const std::shared_ptr<SessionImpl> impl;
  const std::shared_ptr<StreamRecord> record;
  ContextState& context;

 private:
  static constexpr std::chrono::milliseconds kAbortTimeout{2000};
  // Short, because the next stream that goes asks again.
  static constexpr std::chrono::milliseconds kDestroyTimeout{2000};

  // Null for a default stream, which is part of its context.
  const std::shared_ptr<ContextState> hold_;
};

class ContextState : public std::enable_shared_from_this<ContextState> {
 public:
  ContextState(const std::shared_ptr<SessionImpl>& impl, int device)
      : first(impl, impl->streams().Add(nullptr, device, 0), *this, nullptr) {}

  StreamState first;
};

class EventState {
 public:
  explicit EventState(std::shared_ptr<ContextState> parent)
      : context(std::move(parent)), record{.context = context->first.record->context} {}

  const std::shared_ptr<ContextState> context;
  EventRecord record;
};

}  // namespace internal

namespace {

using ipc::TaskKind;

constexpr bool SameValue(auto ours, auto theirs) {
  return static_cast<int>(ours) == static_cast<int>(theirs);
}

static_assert(SameValue(Comparison::kNor, ipc::Comparison::kNor));
static_assert(SameValue(Reduction::Operation::kSum, ipc::ReduceOperation::kSum) &&
              SameValue(Reduction::Operation::kMax, ipc::ReduceOperation::kMax) &&
              SameValue(Reduction::Operation::kMin, ipc::ReduceOperation::kMin));
static_assert(SameValue(Reduction::Element::kInt8, ipc::ReduceElement::kInt8) &&
              SameValue(Reduction::Element::kInt16, ipc::ReduceElement::kInt16) &&
              SameValue(Reduction::Element::kInt32, ipc::ReduceElement::kInt32) &&
              SameValue(Reduction::Element::kFloat16, ipc::ReduceElement::kFloat16) &&
              SameValue(Reduction::Element::kBfloat16, ipc::ReduceElement::kBfloat16) &&
              SameValue(Reduction::Element::kFloat32, ipc::ReduceElement::kFloat32));

absl::StatusOr<internal::Deadline> DeadlineAfter(std::chrono::milliseconds timeout) {
  RETURN_IF_ERROR(internal::CheckNotForked());
  RETURN_IF_ERROR(internal::CheckTimeout(timeout).status());
  // Far enough, and the sum cannot overflow.
  constexpr std::chrono::milliseconds kCentury = std::chrono::years(100);
  return internal::Clock::now() + std::min(timeout, kCentury);
}

absl::Status SetTimeout(std::chrono::milliseconds timeout, ipc::Task& task) {
  if (timeout == kForever) return absl::OkStatus();
  ASSIGN_OR_RETURN(timeout, internal::CheckTimeout(timeout));
  task.timeout_ms = static_cast<uint32_t>(timeout.count());
  return absl::OkStatus();
}

uint16_t ReductionCode(const std::optional<Reduction>& reduction) {
  if (!reduction) return 0;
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

absl::Status QueueOnWord(const internal::StreamState& stream, ipc::Task task, const uint64_t* word,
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

absl::Status QueueOnChannel(const internal::StreamState& stream,
                            const internal::SessionImpl* session, ipc::Task task,
                            const Target& target, const TransferOptions& options,
                            const internal::TaskExtras& extras) {
  if (session != stream.impl.get()) return OtherSessions("endpoint");
  RETURN_IF_ERROR(SetTimeout(options.timeout, task));
  task.flags |=
      (options.overlap ? ipc::Task::kOverlap : 0) | (options.chained ? ipc::Task::kChained : 0);
  task.detail = ReductionCode(options.reduction);
  internal::SetTarget(task, target);
  return stream.Queue(task, extras);
}

absl::Status QueueOnEvent(const internal::StreamState& stream, TaskKind kind,
                          internal::EventState& event) {
  if (event.context->first.impl != stream.impl) return OtherSessions("event");
  return stream.Queue({.kind = kind}, {.event = &event.record});
}

}  // namespace

std::optional<TaskFailure> FailedTask(const absl::Status& status) {
  const auto payload = status.GetPayload(internal::kTaskFailureUrl);
  if (!payload) return std::nullopt;
  const std::vector<std::string> fields = absl::StrSplit(std::string(*payload), ' ');
  TaskFailure failure;
  int kind = 0;
  if (fields.size() != 3 || !absl::SimpleAtoi(fields[0], &kind) ||
      !absl::SimpleAtoi(fields[1], &failure.stream) ||
      !absl::SimpleAtoi(fields[2], &failure.task)) {
    return std::nullopt;
  }
  failure.kind = static_cast<TaskFailure::Kind>(kind);
  return failure;
}

absl::StatusOr<Context> Context::Create(const Session& session, int device) {
  RETURN_IF_ERROR(internal::CheckNotForked());
  ASSIGN_OR_RETURN(const int node_id, session.impl_->connection().devices().NodeId(device));
  auto state = std::make_shared<internal::ContextState>(session.impl_, device);
  v1::CreateContextRequest request;
  request.set_context(state->first.record->id);
  request.set_device(node_id);
  v1::CreateContextResponse response;
  RETURN_IF_ERROR(state->first.Create(request, response));
  return Context(std::move(state));
}

int Context::device() const { return state_->first.record->context->device; }

Stream Context::default_stream() const { return Stream({state_, &state_->first}); }

absl::StatusOr<Stream> Context::CreateStream(int priority) const {
  RETURN_IF_ERROR(internal::CheckNotForked());
  const internal::StreamState& first = state_->first;
  auto stream = std::make_shared<internal::StreamState>(
      first.impl, first.table().Add(first.record->context, device(), priority), *state_, state_);
  v1::CreateStreamRequest request;
  request.set_context(first.record->id);
  request.set_stream(stream->record->id);
  request.set_priority(priority);
  v1::CreateStreamResponse response;
  RETURN_IF_ERROR(stream->Create(request, response));
  return Stream(std::move(stream));
}

Event Context::CreateEvent() const { return Event(std::make_shared<internal::EventState>(state_)); }

absl::Status Context::Synchronize(std::chrono::milliseconds timeout) const {
  ASSIGN_OR_RETURN(const internal::Deadline deadline, DeadlineAfter(timeout));
  return state_->first.table().Synchronize(state_->first.record, /*whole_context=*/true, deadline);
}

absl::Status Context::Recover() const { return state_->first.Abort(/*recover_context=*/true); }

void Context::OnFailure(std::function<void(const absl::Status&)> handler) const {
  if (internal::InForkedChild()) return;
  state_->first.table().SetHandler(*state_->first.record->context, std::move(handler));
}

Context Event::context() const { return Context(state_->context); }

absl::Status Event::Synchronize(std::chrono::milliseconds timeout) const {
  ASSIGN_OR_RETURN(const internal::Deadline deadline, DeadlineAfter(timeout));
  return state_->context->first.table().Synchronize(state_->record, deadline);
}

absl::StatusOr<std::optional<std::chrono::steady_clock::time_point>> Event::Query() const {
  RETURN_IF_ERROR(internal::CheckNotForked());
  return state_->context->first.table().Query(state_->record);
}

uint32_t Stream::id() const { return state_->record->id; }
int Stream::priority() const { return state_->record->priority; }
Context Stream::context() const { return Context(state_->context.shared_from_this()); }

absl::Status Stream::SetFailureMode(FailureMode mode) const {
  v1::SetFailureModeRequest request;
  request.set_stream(id());
  if (mode == FailureMode::kContinue) request.set_mode(v1::CONTINUE_ON_FAILURE);
  if (mode == FailureMode::kStop) request.set_mode(v1::STOP_ON_FAILURE);
  v1::SetFailureModeResponse response;
  return state_->Call(request, response);
}

absl::StatusOr<FailureMode> Stream::failure_mode() const {
  // An operator may have set it.
  v1::GetFailureModeRequest request;
  request.set_stream(id());
  v1::GetFailureModeResponse response;
  RETURN_IF_ERROR(state_->Call(request, response));
  return response.mode() == v1::STOP_ON_FAILURE ? FailureMode::kStop : FailureMode::kContinue;
}

absl::Status Stream::Copy(void* destination, const void* source, size_t bytes,
                          std::optional<Reduction> reduction) const {
  if (bytes != 0 && (destination == nullptr || source == nullptr)) return NullAddress();
  const auto to = reinterpret_cast<uintptr_t>(destination);
  const auto from = reinterpret_cast<uintptr_t>(source);
  // Chunks move in any order, so the result would be neither's bytes.
  if (to != from && std::max(to, from) - std::min(to, from) < bytes) {
    return absl::InvalidArgumentError(
        "the source and the destination of a copy overlap; copy through other memory");
  }
  return state_->Queue({.kind = TaskKind::kCopyMemory,
                        .detail = ReductionCode(reduction),
                        .memory = {to, bytes, from}});
}

absl::Status Stream::Fill(void* destination, uint8_t value, size_t bytes) const {
  if (bytes != 0 && destination == nullptr) return NullAddress();
  return state_->Queue({.kind = TaskKind::kFill,
                        .memory = {reinterpret_cast<uintptr_t>(destination), bytes, value}});
}

absl::Status Stream::WriteValue(uint64_t* word, uint64_t value) const {
  return QueueOnWord(*state_, {.kind = TaskKind::kWriteValue}, word, value);
}

absl::Status Stream::AddValue(uint64_t* word, uint64_t value) const {
  return QueueOnWord(*state_, {.kind = TaskKind::kAddValue}, word, value);
}

absl::Status Stream::WaitValue(const uint64_t* word, Comparison comparison, uint64_t value,
                               std::chrono::milliseconds timeout) const {
  ipc::Task task{.kind = TaskKind::kWaitValue, .detail = static_cast<uint16_t>(comparison)};
  RETURN_IF_ERROR(SetTimeout(timeout, task));
  return QueueOnWord(*state_, task, word, value);
}

absl::Status Stream::Pull(const Remote& remote, const Selection& remote_source,
                          const Selection& local_destination,
                          const TransferOptions& options) const {
  const internal::Operand source = remote_source;
  const internal::Operand destination = local_destination;
  return QueueOnChannel(*state_, remote.endpoint.impl_.get(),
                        {.kind = TaskKind::kPull,
                         .flags = remote.endpoint.task_flags_,
                         .transfer = {.endpoint = remote.endpoint.id_}},
                        remote.target, options, {&source, &destination});
}

absl::Status Stream::Push(const Remote& remote, const Selection& local_source,
                          const Selection& remote_destination,
                          const TransferOptions& options) const {
  const internal::Operand source = local_source;
  const internal::Operand destination = remote_destination;
  return QueueOnChannel(*state_, remote.endpoint.impl_.get(),
                        {.kind = TaskKind::kPush,
                         .flags = remote.endpoint.task_flags_,
                         .transfer = {.endpoint = remote.endpoint.id_}},
                        remote.target, options, {&source, &destination});
}

absl::Status Stream::Signal(const Endpoint& endpoint, ChannelId channel, uint32_t index) const {
  return QueueOnChannel(
      *state_, endpoint.impl_.get(),
      {.kind = TaskKind::kSignal, .transfer = {.endpoint = endpoint.id_, .signal = index}}, channel,
      {}, {});
}

absl::Status Stream::WaitSignal(const Endpoint& endpoint, ChannelId channel, uint32_t index,
                                std::chrono::milliseconds timeout) const {
  return QueueOnChannel(
      *state_, endpoint.impl_.get(),
      {.kind = TaskKind::kWaitSignal, .transfer = {.endpoint = endpoint.id_, .signal = index}},
      channel, {.timeout = timeout}, {});
}

absl::Status Stream::Record(const Event& event) const {
  return QueueOnEvent(*state_, TaskKind::kRecord, *event.state_);
}

absl::Status Stream::Wait(const Event& event) const {
  return QueueOnEvent(*state_, TaskKind::kWaitRecord, *event.state_);
}

absl::Status Stream::Call(std::function<absl::Status()> function) const {
  if (function == nullptr) return Defer(nullptr);
  return Defer([call = std::move(function)](const Resume& resume) mutable {
    // What it holds is released before the stream goes on.
    absl::Status result = std::exchange(call, nullptr)();
    resume(std::move(result));
  });
}

absl::Status Stream::Defer(std::function<void(Resume)> function) const {
  if (function == nullptr) return absl::InvalidArgumentError("the host function is empty");
  return state_->Queue({.kind = TaskKind::kHostFunction}, {.function = &function});
}

absl::Status Stream::Synchronize(std::chrono::milliseconds timeout) const {
  ASSIGN_OR_RETURN(const internal::Deadline deadline, DeadlineAfter(timeout));
  return state_->table().Synchronize(state_->record, /*whole_context=*/false, deadline);
}

absl::StatusOr<bool> Stream::Query() const {
  RETURN_IF_ERROR(internal::CheckNotForked());
  return state_->table().Query(*state_->record);
}

absl::Status Stream::Abort() const { return state_->Abort(/*recover_context=*/false); }

}  // namespace npulink
