// The part of the stream table that calls the application: host functions and failure handlers.
// Their closures may hold handles, so they are neither run nor destroyed under the lock.

#include <atomic>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "client/core/base/fork_guard.h"
#include "client/core/stream/stream_table.h"
#include "proto/base/status_macros.h"

namespace npulink::internal {
namespace {

thread_local bool in_failure_handler = false;

TaskFailure::Kind FailureKindOf(ipc::TaskKind kind) {
  switch (kind) {
    case ipc::TaskKind::kPull:
    case ipc::TaskKind::kPush:
    case ipc::TaskKind::kSignal:
    case ipc::TaskKind::kWaitSignal:
      return TaskFailure::Kind::kChannel;
    case ipc::TaskKind::kWaitValue:
    case ipc::TaskKind::kWaitRecord:
      return TaskFailure::Kind::kWait;
    case ipc::TaskKind::kHostFunction:
      return TaskFailure::Kind::kHostFunction;
    default:
      return TaskFailure::Kind::kMemory;
  }
}

}  // namespace

bool AwaitsHandler(const ContextRecord& context) {
  return !context.unhandled.empty() && !in_failure_handler;
}

// The right to end one host function.
class StreamTable::Resumer {
 public:
  Resumer(std::weak_ptr<StreamTable> table, uint32_t ticket, const Pending& pending)
      : table_(std::move(table)),
        ticket_(ticket),
        stream_(pending.stream),
        number_(pending.number) {}
  ~Resumer() {
    if (!used_) Resume(absl::CancelledError("the host function was dropped before it resumed"));
  }

  bool MayBegin() const {
    const std::shared_ptr<StreamTable> table = table_.lock();
    if (table == nullptr) return false;
    const Lock lock(table->ring_);
    return IsAwaited(*table) && stream_->context->failure.ok();
  }

  void Resume(const absl::Status& result) {
    if (used_.exchange(true) || InForkedChild()) return;
    const std::shared_ptr<StreamTable> table = table_.lock();
    if (table == nullptr) return;
    Lock lock(table->ring_);
    if (!IsAwaited(*table)) return;
    table->pending_[ticket_].result = result;
    table->ring_.Resume(ticket_, result);
  }

 private:
  // After an abort the ticket may be another task's.
  bool IsAwaited(const StreamTable& table) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(table.ring_) {
    const Pending& pending = table.pending_[ticket_];
    return table.ring_.closed().ok() && pending.stream == stream_ && pending.number == number_ &&
           number_ > stream_->last_aborted;
  }

  const std::weak_ptr<StreamTable> table_;
  const uint32_t ticket_;
  const StreamPointer stream_;
  const uint64_t number_;
  std::atomic<bool> used_ = false;
};

absl::Status StreamTable::StartThreads() {
  RETURN_IF_ERROR(pool_.Start());
  return thread_.Start();
}

void StreamTable::BeginHostFunction(uint32_t ticket) {
  Pending& pending = pending_[ticket];
  if (pending.function == nullptr) return;
  pool_.Post([resumer = std::make_shared<Resumer>(self_, ticket, pending),
              function = std::exchange(pending.function, nullptr)] {
    if (!resumer->MayBegin()) return;
    function([resumer](const absl::Status& result) { resumer->Resume(result); });
  });
}

void StreamTable::Discard(HostFunction& function) {
  if (function != nullptr) pool_.Post([unused = std::exchange(function, nullptr)] {});
}

void StreamTable::NoteFailure(const Pending& pending, ipc::TaskKind kind, const absl::Status& cause,
                              bool stops) {
  StreamRecord& stream = *pending.stream;
  absl::Status failure(cause.code(), absl::StrCat("task ", pending.number, " of stream ", stream.id,
                                                  " failed: ", cause.message()));
  cause.ForEachPayload(
      [&](absl::string_view url, const absl::Cord& payload) { failure.SetPayload(url, payload); });
  failure.SetPayload(kTaskFailureUrl,
                     absl::Cord(absl::StrCat(static_cast<int>(FailureKindOf(kind)), " ", stream.id,
                                             " ", pending.number)));
  ++stream.failures;
  ContextRecord& context = *stream.context;
  // A later failure must not hide that some memory is unfenced.
  absl::Status& kept = stops ? context.failure : stream.unreported;
  if (!absl::IsDataLoss(kept)) kept = failure;

  // Without threads the failure is still reported.
  if (context.handler == nullptr || !StartThreads().ok()) return;
  context.unhandled.push_back(std::move(failure));
  if (context.unhandled.size() > 1) return;
  pool_.Post([weak = self_, record = stream.context] {
    if (const std::shared_ptr<StreamTable> self = weak.lock()) self->HandleFailures(*record);
  });
}

void StreamTable::HandleFailures(ContextRecord& context) {
  Lock lock(ring_);
  for (; !context.unhandled.empty(); context.unhandled.pop_front()) {
    std::shared_ptr<const FailureHandler> handler = context.handler;
    const absl::Status failure = context.unhandled.front();
    lock.unlock();
    in_failure_handler = true;
    if (handler != nullptr) (*handler)(failure);
    in_failure_handler = false;
    handler = nullptr;
    lock.lock();
  }
  handled_.notify_all();
}

void StreamTable::SetHandler(ContextRecord& context, FailureHandler handler) {
  std::shared_ptr<const FailureHandler> other;
  if (handler != nullptr) other = std::make_shared<const FailureHandler>(std::move(handler));
  const Lock lock(ring_);
  // A failure tries again.
  if (other != nullptr) StartThreads().IgnoreError();
  context.handler.swap(other);
}

absl::Status StreamTable::AwaitHandler(Lock& lock, const ContextRecord& context,
                                       Deadline deadline) {
  if (handled_.wait_until(lock, deadline, [&] { return !AwaitsHandler(context); })) {
    return absl::OkStatus();
  }
  return absl::DeadlineExceededError("the failure handler did not return within the time-out");
}

}  // namespace npulink::internal
