// The part of the ledger that calls the application: host functions and failure handlers. Their
// closures may hold handles, so they are neither run nor destroyed under the lock.

#include <atomic>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "client/core/fork_guard.h"
#include "client/core/stream_ledger.h"
#include "proto/ipc/status_macros.h"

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
class StreamLedger::Resumer {
 public:
  Resumer(std::weak_ptr<StreamLedger> ledger, uint32_t ticket, const Pending& pending)
      : ledger_(std::move(ledger)),
        ticket_(ticket),
        stream_(pending.stream),
        number_(pending.number) {}
  ~Resumer() {
    if (!used_) Resume(absl::CancelledError("the host function was dropped before it resumed"));
  }

  bool MayBegin() const {
    const std::shared_ptr<StreamLedger> ledger = ledger_.lock();
    if (ledger == nullptr) return false;
    const Lock lock = ledger->ring_.Acquire();
    return IsAwaited(*ledger) && stream_->context->failure.ok();
  }

  void Resume(const absl::Status& result) {
    if (used_.exchange(true) || InForkedChild()) return;
    const std::shared_ptr<StreamLedger> ledger = ledger_.lock();
    if (ledger == nullptr) return;
    Lock lock = ledger->ring_.Acquire();
    if (!IsAwaited(*ledger)) return;
    ledger->pending_[ticket_].result = result;
    ledger->ring_.Resume(lock, ticket_, result);
  }

 private:
  // After an abort the ticket may be another task's.
  bool IsAwaited(const StreamLedger& ledger) const {
    const Pending& pending = ledger.pending_[ticket_];
    return ledger.ring_.closed().ok() && pending.stream == stream_ && pending.number == number_ &&
           number_ > stream_->last_aborted;
  }

  const std::weak_ptr<StreamLedger> ledger_;
  const uint32_t ticket_;
  const StreamPointer stream_;
  const uint64_t number_;
  std::atomic<bool> used_ = false;
};

absl::Status StreamLedger::StartThreads() {
  if (watcher_.joinable()) return absl::OkStatus();
  RETURN_IF_ERROR(pool_.Start());
  ASSIGN_OR_RETURN(watcher_, StartThread("npulink-watch", [this] { ring_.WatchNotices(); }));
  return absl::OkStatus();
}

void StreamLedger::BeginHostFunction(uint32_t ticket) {
  Pending& pending = pending_[ticket];
  if (pending.function == nullptr) return;
  pool_.Post([resumer = std::make_shared<Resumer>(self_, ticket, pending),
              function = std::exchange(pending.function, nullptr)] {
    if (!resumer->MayBegin()) return;
    function([resumer](const absl::Status& result) { resumer->Resume(result); });
  });
}

void StreamLedger::Discard(HostFunction& function) {
  if (function != nullptr) pool_.Post([unused = std::exchange(function, nullptr)] {});
}

void StreamLedger::NoteFailure(const Pending& pending, ipc::TaskKind kind,
                               const absl::Status& cause, bool stops) {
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
    if (const std::shared_ptr<StreamLedger> self = weak.lock()) self->HandleFailures(*record);
  });
}

void StreamLedger::HandleFailures(ContextRecord& context) {
  Lock lock = ring_.Acquire();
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

void StreamLedger::SetHandler(ContextRecord& context, FailureHandler handler) {
  std::shared_ptr<const FailureHandler> other;
  if (handler != nullptr) other = std::make_shared<const FailureHandler>(std::move(handler));
  const Lock lock = ring_.Acquire();
  // A failure tries again.
  if (other != nullptr) StartThreads().IgnoreError();
  context.handler.swap(other);
}

absl::Status StreamLedger::AwaitHandler(Lock& lock, const ContextRecord& context,
                                        Deadline deadline) {
  if (handled_.wait_until(lock, deadline, [&] { return !AwaitsHandler(context); })) {
    return absl::OkStatus();
  }
  return absl::DeadlineExceededError("the failure handler did not return within the time-out");
}

}  // namespace npulink::internal
