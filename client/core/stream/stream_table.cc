#include "client/core/stream/stream_table.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"

namespace npulink::internal {
namespace {

// No stream may take all of the ring. The last tickets are kept for streams that have few tasks,
// and the very last for aborts and for calls that use no stream.
constexpr uint32_t kMaxDepth = 8192;
constexpr uint32_t kShallowDepth = 4;
constexpr uint32_t kTicketsForShallow = 8192;
constexpr uint32_t kTicketsForOthers = 256;

bool HasRoom(const StreamRecord& stream, uint32_t free_tickets) {
  return stream.depth < kMaxDepth &&
         free_tickets > (stream.depth < kShallowDepth ? kTicketsForOthers : kTicketsForShallow);
}

absl::Status StopReason(const ContextRecord& context) {
  return AwaitsHandler(context) ? absl::OkStatus() : context.failure;
}

absl::Status TakeUnreported(StreamRecord& stream) {
  stream.reported_failures = stream.failures;
  return std::exchange(stream.unreported, absl::OkStatus());
}

absl::Status NeverRecorded() {
  return absl::FailedPreconditionError("the event was never recorded; record it on a stream first");
}

absl::Status RecordDropped() {
  return absl::CancelledError("the event will not be reached: its stream was aborted or stopped");
}

}  // namespace

StreamTable::StreamTable(TaskRing& ring, CompletionThread& thread) : ring_(ring), thread_(thread) {
  ring_.set_listener(this);
}

StreamTable::StreamPointer StreamTable::Add(std::shared_ptr<ContextRecord> context, int device,
                                            int priority) {
  const Lock lock(ring_);
  // This takes only address space, until it is used.
  pending_.reserve(ipc::kTickets);
  CatchUpWithModes();
  const uint32_t id = ++newest_stream_;
  if (context == nullptr) {
    context = std::make_shared<ContextRecord>(ContextRecord{.id = id, .device = device});
  }
  const auto stream = std::make_shared<StreamRecord>(
      StreamRecord{.id = id, .priority = priority, .context = context});
  streams_[id] = stream.get();
  return context->streams[id] = stream;
}

std::vector<uint32_t> StreamTable::Remove(const StreamRecord& stream) {
  const Lock lock(ring_);
  streams_.erase(stream.id);
  stream.context->streams.erase(stream.id);
  undestroyed_.push_back(stream.id);
  return std::exchange(undestroyed_, {});
}

void StreamTable::RetryDestroying(const std::vector<uint32_t>& ids) {
  const Lock lock(ring_);
  if (ring_.closed().ok()) undestroyed_.insert(undestroyed_.end(), ids.begin(), ids.end());
}

void StreamTable::CatchUpWithModes() {
  ring_.shared().modes.TakeAll([this](const ipc::ModeRecord& set) {
    ring_.AssertHeld();
    if (const auto stream = streams_.find(set.stream); stream != streams_.end()) {
      stream->second->mode = set.stops != 0 ? FailureMode::kStop : FailureMode::kContinue;
    }
    if (const auto first = streams_.find(set.context); first != streams_.end()) {
      first->second->context->stops |= set.stops != 0;
    }
  });
}

std::vector<StreamSettings> StreamTable::Settings() {
  std::vector<StreamSettings> all;
  const Lock lock(ring_);
  CatchUpWithModes();
  for (const auto& [id, stream] : streams_) {
    const ContextRecord& context = *stream->context;
    all.push_back({id, context.id, context.device, stream->priority, stream->mode, context.stops});
  }
  return all;
}

absl::Status StreamTable::Queue(const StreamPointer& stream, ipc::Task task,
                                const TaskExtras& extras) {
  Lock lock(ring_);
  RETURN_IF_ERROR(StopReason(*stream->context));
  if (task.kind == ipc::TaskKind::kWaitRecord && !extras.event->recorded) return NeverRecorded();
  if (extras.function != nullptr) RETURN_IF_ERROR(StartThreads());
  task.stream = stream->id;
  RETURN_IF_ERROR(
      ring_.Prepare(task, extras.source, extras.destination, std::nullopt,
                    [&stream](uint32_t free_tickets) { return HasRoom(*stream, free_tickets); }));
  Link(stream, task);
  if (extras.event != nullptr) Bind(*extras.event, task);
  if (extras.function != nullptr) pending_[task.ticket].function = std::move(*extras.function);
  if (task.kind == ipc::TaskKind::kSignal || (task.flags & ipc::Task::kChained) != 0) {
    task.transfer.reported_failures = stream->reported_failures;
  }
  ring_.Send(task, this);
  return absl::OkStatus();
}

StreamTable::Pending& StreamTable::Track(const StreamPointer& stream, uint32_t ticket) {
  if (ticket >= pending_.size()) pending_.resize(ticket + 1);
  pending_[ticket].stream = stream;
  return pending_[ticket];
}

void StreamTable::Link(const StreamPointer& stream, const ipc::Task& task) {
  Pending& pending = Track(stream, task.ticket);
  pending.number = ++stream->queued;
  pending.earlier = std::exchange(stream->newest, task.ticket);
  (pending.earlier == kNoTicket ? stream->oldest : pending_[pending.earlier].later) = task.ticket;
  ++stream->depth;
}

void StreamTable::Unlink(const Pending& pending) {
  StreamRecord& stream = *pending.stream;
  (pending.earlier == kNoTicket ? stream.oldest : pending_[pending.earlier].later) = pending.later;
  (pending.later == kNoTicket ? stream.newest : pending_[pending.later].earlier) = pending.earlier;
  --stream.depth;
}

void StreamTable::Bind(EventRecord& event, ipc::Task& task) {
  if (task.kind == ipc::TaskKind::kWaitRecord) {
    task.record = event.latest->record;
    return;
  }
  // The mark serves again, unless a thread is waiting for its earlier record.
  if (event.latest->waiters != 0) {
    event.latest = std::make_shared<Mark>();
  } else if (event.latest->record < ipc::kTickets) {
    pending_[event.latest->record].mark = nullptr;
  }
  event.recorded = true;
  event.latest->record = task.ticket;
  pending_[task.ticket].mark = event.latest;
}

void StreamTable::OnCompletion(const ipc::Task& task, const ipc::Completion& completion,
                               absl::Status result) {
  ring_.AssertHeld();
  if (completion.verdict == ipc::Verdict::kClientsTurn) return BeginHostFunction(task.ticket);
  Pending pending = std::exchange(pending_[task.ticket], {});
  if (task.kind == ipc::TaskKind::kRecover) {
    // Here, because the completions before this one are of the old failures and the later of new.
    ContextRecord& context = *pending.stream->context;
    context.failure = absl::OkStatus();
    for (const auto& [id, stream] : context.streams) TakeUnreported(*stream).IgnoreError();
    ++context.recoveries;
  }
  if (pending.number == 0) return;
  Unlink(pending);
  Discard(pending.function);
  if (pending.mark != nullptr) {
    const bool reached = completion.verdict == ipc::Verdict::kEnded && result.ok();
    pending.mark->record = reached ? ipc::kRecordReached : ipc::kRecordDropped;
    pending.mark->time = Time(std::chrono::nanoseconds(completion.time_ns));
  }
  if (result.ok()) return;
  if (completion.verdict == ipc::Verdict::kDropped)
    return NoteUnfencedPush(*pending.stream, result);
  NoteFailure(pending, task.kind, pending.result.ok() ? result : pending.result,
              completion.verdict == ipc::Verdict::kStoppedContext);
}

void StreamTable::NoteUnfencedPush(StreamRecord& stream, const absl::Status& result) {
  ++stream.unfenced_pushes;
  stream.unfenced_push = result;
  // Whoever hears of the failure that dropped the push is not to take the memory for fenced.
  for (absl::Status* failure : {&stream.context->failure, &stream.unreported}) {
    if (failure->ok() || absl::IsDataLoss(*failure)) continue;
    *failure = absl::DataLossError(absl::StrCat(failure->message(), "; then ", result.message()));
  }
}

absl::Status StreamTable::UnfencedPushOf(const std::vector<Span>& spans) {
  for (const Span& span : spans) {
    if (span.stream->unfenced_pushes != span.unfenced_pushes) return span.stream->unfenced_push;
  }
  return absl::OkStatus();
}

void StreamTable::OnDaemonLost(const absl::Status& reason) {
  ring_.AssertHeld();
  CatchUpWithModes();
  // A stream fails once, and a context in stop mode once. The other tasks are dropped.
  for (const auto& [id, stream] : streams_) {
    const ContextRecord& context = *stream->context;
    if (stream->oldest != kNoTicket && context.failure.ok()) {
      ring_.EndLocally(stream->oldest,
                       context.stops ? ipc::Verdict::kStoppedContext : ipc::Verdict::kEnded,
                       reason);
    }
    while (stream->oldest != kNoTicket) {
      ring_.EndLocally(stream->oldest, ipc::Verdict::kDropped, absl::OkStatus());
    }
    // The next daemon counts from 0.
    stream->failures = stream->reported_failures = 0;
  }
}

void StreamTable::OnClosed() {
  ring_.AssertHeld();
  // They may hold handles, and so the session itself.
  for (Pending& pending : pending_) Discard(pending.function);
}

std::vector<StreamTable::Span> StreamTable::SpansOf(const StreamPointer& stream,
                                                    bool whole_context) {
  if (!whole_context) return {{stream, stream->queued, stream->aborts, stream->unfenced_pushes}};
  std::vector<Span> spans;
  spans.reserve(stream->context->streams.size());
  for (const auto& [id, each] : stream->context->streams) {
    spans.push_back({each, each->queued, each->aborts, each->unfenced_pushes});
  }
  return spans;
}

bool StreamTable::HasEnded(const Span& span) const {
  return span.stream->oldest == kNoTicket || pending_[span.stream->oldest].number > span.last;
}

absl::Status StreamTable::Synchronize(const StreamPointer& stream, bool whole_context,
                                      Deadline deadline) {
  Lock lock(ring_);
  const std::vector<Span> spans = SpansOf(stream, whole_context);
  const uint64_t losses = ring_.losses();
  for (const Span& span : spans) {
    if (ring_.Await(deadline, [&] {
          ring_.AssertHeld();
          return HasEnded(span);
        }))
      continue;
    RETURN_IF_ERROR(ring_.closed());
    return absl::DeadlineExceededError(absl::StrCat("stream ", span.stream->id, " still has ",
                                                    span.stream->depth,
                                                    " tasks after the time-out; they go on"));
  }
  RETURN_IF_ERROR(AwaitHandler(lock, *stream->context, deadline));
  RETURN_IF_ERROR(stream->context->failure);
  for (const Span& span : spans) {
    if (span.stream->aborts != span.aborts) {
      RETURN_IF_ERROR(UnfencedPushOf(spans));
      return absl::CancelledError(absl::StrCat("stream ", span.stream->id, " was aborted"));
    }
  }
  absl::Status first;
  for (const Span& span : spans) first.Update(TakeUnreported(*span.stream));
  // Another thread may have taken the failure, but this one's tasks were dropped too.
  first.Update(ring_.LossSince(losses));
  return first;
}

absl::StatusOr<bool> StreamTable::Query(const StreamRecord& stream) {
  const Lock lock(ring_);
  RETURN_IF_ERROR(StopReason(*stream.context));
  if (stream.depth != 0) RETURN_IF_ERROR(ring_.closed());
  return stream.depth == 0 && stream.context->failure.ok();
}

absl::Status StreamTable::Abort(const StreamPointer& stream, bool recover_context,
                                Deadline deadline) {
  Lock lock(ring_);
  if (!recover_context && stream->depth == 0) return absl::OkStatus();
  ipc::Task task{.kind = recover_context ? ipc::TaskKind::kRecover : ipc::TaskKind::kAbort,
                 .stream = stream->id};
  const bool has_ticket = ring_.Prepare(task, nullptr, nullptr, deadline).ok();

  const std::vector<Span> spans = SpansOf(stream, recover_context);
  for (const Span& span : spans) {
    // Of an idle stream too: a stop may have dropped tasks whose waiter has not woken yet.
    ++span.stream->aborts;
    span.stream->last_aborted = span.last;
  }
  const ContextRecord& context = *stream->context;
  const uint64_t recoveries = context.recoveries;
  if (has_ticket) {
    Track(stream, task.ticket);
    ring_.Send(task, this);
  }
  for (const Span& span : spans)
    ring_.Await(deadline, [&] {
      ring_.AssertHeld();
      return HasEnded(span);
    });
  if (ring_.closed().ok()) RETURN_IF_ERROR(GiveUp(spans));
  RETURN_IF_ERROR(UnfencedPushOf(spans));
  if (!recover_context || ring_.Await(deadline, [&] { return context.recoveries != recoveries; })) {
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(ring_.closed());
  return absl::DeadlineExceededError(
      "npulinkd did not answer the recovery; see whether it is stopped or overloaded");
}

absl::Status StreamTable::GiveUp(const std::vector<Span>& spans) {
  bool fenced = true;
  for (const Span& span : spans) {
    // The walk starts from the newest, so that no task can run without one before it.
    for (uint32_t ticket = span.stream->newest; ticket != kNoTicket;
         ticket = pending_[ticket].earlier) {
      if (pending_[ticket].number <= span.last) fenced &= ring_.GiveUp(ticket).ok();
    }
  }
  if (fenced) return absl::OkStatus();
  return absl::DataLossError(
      "the stream is unfenced: npulinkd stopped answering in the middle of a task, and may still "
      "touch its memory; leave that memory alone until the daemon runs again or has ended");
}

absl::Status StreamTable::Synchronize(const EventRecord& event, Deadline deadline) {
  Lock lock(ring_);
  const ContextRecord& context = *event.context;
  if (!event.recorded && context.failure.ok()) return NeverRecorded();
  const std::shared_ptr<Mark> mark = event.latest;
  const uint64_t losses = ring_.losses();
  ++mark->waiters;
  const bool ended =
      ring_.Await(deadline, [&] { return mark->record >= ipc::kTickets || !context.failure.ok(); });
  --mark->waiters;
  if (!ended) {
    RETURN_IF_ERROR(ring_.closed());
    return absl::DeadlineExceededError("the event was not reached within the time-out");
  }
  const bool reached = mark->record == ipc::kRecordReached;
  if (!context.failure.ok()) RETURN_IF_ERROR(AwaitHandler(lock, context, deadline));
  RETURN_IF_ERROR(context.failure);
  if (reached) return absl::OkStatus();
  RETURN_IF_ERROR(ring_.LossSince(losses));
  return RecordDropped();
}

absl::StatusOr<std::optional<StreamTable::Time>> StreamTable::Query(const EventRecord& event) {
  const Lock lock(ring_);
  RETURN_IF_ERROR(StopReason(*event.context));
  if (!event.recorded) return NeverRecorded();
  if (!event.context->failure.ok()) return std::nullopt;
  if (event.latest->record == ipc::kRecordReached) return event.latest->time;
  if (event.latest->record == ipc::kRecordDropped) return RecordDropped();
  RETURN_IF_ERROR(ring_.closed());
  return std::nullopt;
}

}  // namespace npulink::internal
