#include "daemon/stream/scheduler.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"

namespace npulink::daemon {
namespace {

using ipc::TaskKind;
using ipc::Verdict;

// Sessions on one loop take turns.
constexpr int kStartsPerTurn = 32;

bool IsBulk(TaskKind kind) { return kind == TaskKind::kCopyMemory || kind == TaskKind::kFill; }

std::optional<uint64_t> ChainOf(const ipc::Task& task) {
  if ((task.flags & ipc::Task::kChained) == 0) return std::nullopt;
  return task.transfer.target;
}

bool MayOverlap(const ipc::Task& task) {
  return (task.flags & ipc::Task::kOverlap) != 0 &&
         (task.kind == TaskKind::kPull || task.kind == TaskKind::kPush);
}

}  // namespace

absl::Status Scheduler::CreateContext(uint32_t id, int device, FailureMode mode) {
  return Add(id, std::make_shared<Context>(Context{.id = id, .device = device, .mode = mode}), 0);
}

absl::Status Scheduler::CreateStream(uint32_t id, uint32_t context, int priority) {
  const absl::StatusOr<Stream*> first = Find(context);
  if (!first.ok() || (*first)->context->id != context) {
    return absl::NotFoundError(absl::StrCat("the session has no context ", context));
  }
  if (priority < 0 || priority > kLowestPriority) {
    return absl::InvalidArgumentError(
        absl::StrCat("there is no priority ", priority, "; use 0 to ", kLowestPriority));
  }
  return Add(id, (*first)->context, priority);
}

absl::Status Scheduler::Add(uint32_t id, std::shared_ptr<Context> context, int priority) {
  if (id == 0 || streams_.contains(id)) {
    return absl::AlreadyExistsError(absl::StrCat("stream id ", id, " is taken"));
  }
  if (streams_.size() >= kMaxStreams) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a process may have ", kMaxStreams, " streams; destroy some"));
  }
  ASSIGN_OR_RETURN(Charge charge, account_ ? account_->Take(Quota::kStreams) : Charge());
  Stream& stream = *(streams_[id] = std::make_shared<Stream>());
  stream.charge = std::move(charge);
  stream.id = id;
  stream.priority = priority;
  stream.context = std::move(context);
  stream.context->streams[id] = &stream;
  return absl::OkStatus();
}

void Scheduler::Destroy(uint32_t id) {
  const absl::StatusOr<Stream*> found = Find(id);
  if (!found.ok()) return;
  const std::shared_ptr<Context> context = (*found)->context;
  const std::map<uint32_t, Stream*> doomed =
      context->id == id ? context->streams : std::map<uint32_t, Stream*>{{id, *found}};
  for (const auto& [each, stream] : doomed) {
    Clear(*stream, /*spare_bulk=*/false);
    stream->charge = {};
    context->streams.erase(each);
    streams_.erase(each);
  }
}

absl::StatusOr<Scheduler::Stream*> Scheduler::Find(uint32_t id) const {
  const auto found = streams_.find(id);
  if (found != streams_.end()) return found->second.get();
  return absl::NotFoundError(absl::StrCat("the session has no stream ", id));
}

std::shared_ptr<driver::Device> Scheduler::DeviceOf(uint32_t stream,
                                                    driver::Device& back_end) const {
  const auto found = streams_.find(stream);
  if (found == streams_.end()) return nullptr;
  Context& context = *found->second->context;
  if (context.view == nullptr) context.view = back_end.Isolate();
  return context.view;
}

absl::Status Scheduler::SetFailureMode(uint32_t id, FailureMode mode) {
  ASSIGN_OR_RETURN(Stream * stream, Find(id));
  if (stream->mode) {
    return absl::AlreadyExistsError(
        absl::StrCat("the failure mode of stream ", id, " has been set to ",
                     stream->mode == FailureMode::kStop ? "stop" : "continue",
                     ", and can be set only once; make a new stream"));
  }
  stream->mode = mode;
  if (mode == FailureMode::kStop) stream->context->mode = mode;
  runner_.RecordMode(id, stream->context->id, mode);
  return absl::OkStatus();
}

absl::StatusOr<StreamReport> Scheduler::Describe(uint32_t id) const {
  ASSIGN_OR_RETURN(const Stream* stream, Find(id));
  const Context& context = *stream->context;
  return StreamReport{.stream = id,
                      .context = context.id,
                      .device = context.device,
                      .priority = stream->priority,
                      .mode = stream->mode.value_or(FailureMode::kContinue),
                      .effective_mode = context.mode,
                      .depth = stream->queue.size() + stream->running.size(),
                      .stopped = context.stopped_by.has_value(),
                      .failure = context.stopped_by ? context.stopped_by : stream->last_failure};
}

std::vector<StreamReport> Scheduler::DescribeAll() const {
  std::vector<StreamReport> reports;
  reports.reserve(streams_.size());
  for (const auto& [id, stream] : streams_) reports.push_back(*Describe(id));
  std::ranges::sort(reports, {}, &StreamReport::stream);
  return reports;
}

void Scheduler::Enqueue(const ipc::Task& task) {
  const absl::StatusOr<Stream*> found = Find(task.stream);
  if (!found.ok()) return runner_.Report(task.ticket, Verdict::kEnded, found.status());
  Stream& stream = **found;
  Queued queued{task, ++stream.tasks, MarkerFor(task)};
  if (stream.context->stopped_by) return Drop(queued);
  stream.queue.push_back(std::move(queued));
  if (stream.queue.size() == 1) Consider(stream);
}

std::shared_ptr<Scheduler::Marker> Scheduler::MarkerFor(const ipc::Task& task) {
  if (task.kind == TaskKind::kRecord) return markers_[task.ticket] = std::make_shared<Marker>();
  if (task.kind != TaskKind::kWaitRecord) return nullptr;
  if (const auto found = markers_.find(task.record); found != markers_.end()) return found->second;
  return std::make_shared<Marker>(Marker{.reached = task.record == ipc::kRecordReached});
}

void Scheduler::Consider(Stream& stream) {
  if (stream.line != nullptr || stream.queue.empty()) return;
  const Queued& next = stream.queue.front();
  if (!stream.running.empty() && !(stream.overlapping && MayOverlap(next.task))) return;
  if (next.task.kind == TaskKind::kWaitRecord && !next.marker->reached.has_value()) {
    next.marker->waiting_streams.insert(stream.id);
    return;
  }
  stream.line = IsBulk(next.task.kind) ? &bulk_line_ : &light_line_;
  stream.place = stream.line->emplace(std::pair(stream.priority, ++turns_), &stream).first;
  DispatchSoon();
}

void Scheduler::LeaveLine(Stream& stream) {
  if (Line* line = std::exchange(stream.line, nullptr)) line->erase(stream.place);
}

Scheduler::Stream* Scheduler::NextInLine() {
  const bool bulk = !bulk_line_.empty() && running_bulk_ < kBulkSlots &&
                    (light_line_.empty() || bulk_line_.begin()->first < light_line_.begin()->first);
  const Line& line = bulk ? bulk_line_ : light_line_;
  return line.empty() ? nullptr : line.begin()->second;
}

// The dispatch never runs at once, so that all the streams which one cause releases compete by
// priority.
void Scheduler::DispatchSoon() {
  if (dispatch_posted_ || NextInLine() == nullptr) return;
  dispatch_posted_ = true;
  executor_.Post([weak = weak_from_this()] {
    if (const std::shared_ptr<Scheduler> self = weak.lock()) self->Dispatch();
  });
}

void Scheduler::Dispatch() {
  for (int i = 0; i < kStartsPerTurn; ++i) {
    Stream* stream = NextInLine();
    if (stream == nullptr) break;
    LeaveLine(*stream);
    StartNext(*stream);
    Consider(*stream);
  }
  dispatch_posted_ = false;
  DispatchSoon();
}

void Scheduler::StartNext(Stream& stream) {
  const Queued next = std::move(stream.queue.front());
  stream.queue.pop_front();
  const ipc::Task& task = next.task;
  if (!runner_.Begin(task.ticket)) return Drop(next);
  if (std::optional<absl::Status> result = Run(stream, next)) {
    return Conclude(stream, task.ticket, ChainOf(task),
                    {stream.id, next.number, task.kind, *std::move(result)});
  }
  running_[task.ticket] = {stream.shared_from_this(), next.number, task.kind, ChainOf(task)};
  stream.running.insert(task.ticket);
  stream.overlapping = MayOverlap(task);
  if (IsBulk(task.kind)) ++running_bulk_;
}

std::optional<absl::Status> Scheduler::Run(Stream& stream, const Queued& next) {
  const ipc::Task& task = next.task;
  if (task.kind == TaskKind::kRecord) {
    Resolve(*next.marker, true);
    return absl::OkStatus();
  }
  if (task.kind == TaskKind::kWaitRecord) {
    if (next.marker->reached == true) return absl::OkStatus();
    return absl::CancelledError("the event will not be reached: its stream was aborted or stopped");
  }
  if (task.kind == TaskKind::kSignal && stream.last_failure &&
      stream.failures > task.transfer.reported_failures) {
    // The cause goes on unchanged, since this failure hides the earlier one from Synchronize.
    return stream.last_failure->cause;
  }
  if (const std::optional<uint64_t> chain = ChainOf(task)) {
    if (stream.failures <= task.transfer.reported_failures) stream.broken_chains.clear();
    const auto broken = stream.broken_chains.find(*chain);
    if (broken != stream.broken_chains.end() &&
        broken->second.first > task.transfer.reported_failures) {
      return broken->second.second;
    }
  }
  return runner_.Start(task);
}

bool Scheduler::Finish(uint32_t ticket, const absl::Status& result) {
  const auto entry = running_.extract(ticket);
  if (entry.empty()) return false;
  const Running& task = entry.mapped();
  Stream& stream = *task.stream;
  stream.running.erase(ticket);
  if (IsBulk(task.kind)) --running_bulk_;
  if (!result.ok() && (task.cancelled || stream.context->stopped_by)) {
    // Being dropped is no failure, but the client must hear of a push that is left unfenced.
    runner_.Report(ticket, Verdict::kDropped, absl::IsDataLoss(result) ? result : absl::OkStatus());
  } else {
    Conclude(stream, ticket, task.chain, {stream.id, task.number, task.kind, result});
  }
  Consider(stream);
  DispatchSoon();
  return true;
}

void Scheduler::Conclude(Stream& stream, uint32_t ticket, std::optional<uint64_t> chain,
                         FailedTask outcome) {
  Context& context = *stream.context;
  const bool stops = !outcome.cause.ok() && context.mode == FailureMode::kStop;
  runner_.Report(ticket, stops ? Verdict::kStoppedContext : Verdict::kEnded, outcome.cause);
  if (outcome.cause.ok()) return;
  ++stream.failures;
  if (chain) stream.broken_chains[*chain] = {stream.failures, outcome.cause};
  stream.last_failure = std::move(outcome);
  if (!stops) return;
  context.stopped_by = stream.last_failure;
  // A copy or fill ends by itself, and whole. Any other task might wait for ever.
  for (const auto& [id, each] : context.streams) Clear(*each, /*spare_bulk=*/true);
}

void Scheduler::Abort(uint32_t id) {
  if (const absl::StatusOr<Stream*> stream = Find(id); stream.ok()) {
    Clear(**stream, /*spare_bulk=*/false);
  }
}

void Scheduler::Recover(uint32_t id) {
  const absl::StatusOr<Stream*> found = Find(id);
  if (!found.ok()) return;
  Context& context = *(*found)->context;
  context.stopped_by.reset();
  for (const auto& [each, stream] : context.streams) {
    Clear(*stream, /*spare_bulk=*/false);
    stream->last_failure.reset();
  }
}

void Scheduler::Resolve(Marker& marker, bool reached) {
  marker.reached = reached;
  for (const uint32_t id : std::exchange(marker.waiting_streams, {})) {
    if (const auto found = streams_.find(id); found != streams_.end()) Consider(*found->second);
  }
}

void Scheduler::Drop(const Queued& queued) {
  if (queued.task.kind == TaskKind::kRecord) Resolve(*queued.marker, false);
  runner_.Report(queued.task.ticket, Verdict::kDropped, absl::OkStatus());
}

void Scheduler::Clear(Stream& stream, bool spare_bulk) {
  LeaveLine(stream);
  for (const uint32_t ticket : stream.running) {
    Running& task = running_.at(ticket);
    if ((spare_bulk && IsBulk(task.kind)) || std::exchange(task.cancelled, true)) continue;
    runner_.Cancel(ticket, absl::CancelledError("the task's stream was aborted or stopped"));
  }
  for (const Queued& queued : std::exchange(stream.queue, {})) {
    if (queued.task.kind == TaskKind::kWaitRecord) queued.marker->waiting_streams.erase(stream.id);
    Drop(queued);
  }
}

}  // namespace npulink::daemon
