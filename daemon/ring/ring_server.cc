#include "daemon/ring/ring_server.h"

#include <sys/epoll.h>

#include <atomic>
#include <cstring>
#include <utility>

#include "daemon/calls/call_server.h"
#include "daemon/process/log.h"
#include "daemon/transfer/staging.h"

namespace npulink::daemon {
namespace {

// Sessions on one loop take turns.
constexpr uint32_t kTasksPerTurn = 32;

}  // namespace

RingServer::RingServer(driver::EventLoop& loop, base::UniqueFd doorbell, TaskRunner::Parts parts,
                       std::shared_ptr<Account> account)
    : loop_(loop),
      ring_(parts.ring),
      session_(parts.session),
      account_(std::move(account)),
      doorbell_(std::move(doorbell)) {
  taken_ = ring_->tasks_taken.load();
  announced_ = completed_ = ring_->completions_posted.load();
  session_->staging = std::make_shared<Staging>(loop, ring_, [this] { Wake(); });
  session_->calls = calls_ =
      std::make_shared<CallServer>(loop, ring_, [this] { TakeTasks(ipc::kTaskRingSize); });
  scheduler_ = std::make_shared<Scheduler>(loop, static_cast<Scheduler::Runner&>(*this), account_);
  runner_ = std::make_shared<TaskRunner>(loop, std::move(parts), calls_,
                                         [this](uint32_t ticket, const absl::Status& result) {
                                           if (!scheduler_->Finish(ticket, result))
                                             Report(ticket, ipc::Verdict::kEnded, result);
                                         });
}

std::shared_ptr<RingServer> RingServer::Open(driver::EventLoop& loop, base::UniqueFd doorbell,
                                             TaskRunner::Parts parts,
                                             std::shared_ptr<Account> account) {
  std::shared_ptr<RingServer> server(
      new RingServer(loop, std::move(doorbell), std::move(parts), std::move(account)));
  loop.Post([server] {
    // The descriptor is the client's choice, so it is watched but never read.
    auto watch = server->loop_.WatchFd(server->doorbell_.get(), EPOLLIN | EPOLLET,
                                       [self = server.get()](uint32_t) { self->Wake(); });
    if (watch.ok()) {
      server->doorbell_watch_ = *std::move(watch);
    } else {
      Log(Level::kWarning, "session ", server->session_->id, ": ", watch.status().message());
    }
  });
  return server;
}

void RingServer::Close(Fence fence) {
  loop_.Post([this, self = shared_from_this(), fence = std::move(fence)] {
    loop_.Deactivate(this);
    doorbell_watch_.reset();
    session_->staging->Close();
    calls_->Close();
    scheduler_.reset();
    runner_.reset();
    account_->Subtract(Quota::kRequests, counted_.count());
    counted_.reset();
  });
}

void RingServer::Visit(absl::AnyInvocable<void(Scheduler&)> visitor) {
  loop_.Post([this, visitor = std::move(visitor)]() mutable {
    TakeTasks(ipc::kTaskRingSize);
    visitor(*scheduler_);
  });
}

void RingServer::Sweep() {
  loop_.Post([this] { runner_->Sweep(); });
}

void RingServer::Wake() {
  if (!std::exchange(polling_, true)) ring_->daemon_polling.store(1);
  loop_.Activate(this);
}

bool RingServer::Poll() {
  ipc::SessionRing& ring = *ring_;
  bool busy = session_->staging->Poll();
  busy |= TakeTasks(kTasksPerTurn);
  if (std::exchange(announced_, completed_) != completed_) {
    ring.completed.Signal();
    if (std::exchange(notice_due_, false) || ring.notices_wanted.load() != 0) ring.notices.Signal();
    busy = true;
  }
  if (busy) loop_.StayAwake();
  return busy;
}

bool RingServer::Rest() {
  ipc::SessionRing& ring = *ring_;
  ring.daemon_polling.store(0);
  polling_ = ring.tasks_submitted.load() != taken_ || announced_ != completed_ ||
             session_->staging->HasServedOrders();
  if (polling_) ring.daemon_polling.store(1);
  return !polling_;
}

bool RingServer::TakeTasks(uint32_t most) {
  const uint32_t count =
      std::min(most, ring_->tasks_submitted.load(std::memory_order_acquire) - taken_);
  for (uint32_t i = 0; i < count; ++i) {
    const ipc::Task task = ring_->tasks[taken_ % ipc::kTaskRingSize];
    ring_->tasks_taken.store(++taken_, std::memory_order_release);
    // Keeps the compiler from reading the ring again in place of the copy.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    Take(task);
  }
  return count != 0;
}

void RingServer::Take(const ipc::Task& task) {
  if (task.ticket >= ipc::kTickets) return;
  if (task.kind == ipc::TaskKind::kCancel) {
    return Cancel(task.ticket, task.detail == 1 ? absl::CancelledError("its owner cancelled it")
                                                : absl::DeadlineExceededError(
                                                      "the transfer ran past its time-out"));
  }
  if (task.kind == ipc::TaskKind::kResume) {
    if (task.detail == 0) return runner_->Resume(task.ticket, absl::OkStatus());
    const auto text = ring_->error_texts[task.ticket];
    return runner_->Resume(task.ticket, {static_cast<absl::StatusCode>(task.detail),
                                         {text.data(), strnlen(text.data(), text.size())}});
  }
  if (held_[task.ticket]) return;
  held_[task.ticket] = true;
  if (const auto result = RunAtOnce(task)) Report(task.ticket, ipc::Verdict::kEnded, *result);
}

std::optional<absl::Status> RingServer::RunAtOnce(const ipc::Task& task) {
  if (task.kind == ipc::TaskKind::kAbort || task.kind == ipc::TaskKind::kRecover) {
    task.kind == ipc::TaskKind::kAbort ? scheduler_->Abort(task.stream)
                                       : scheduler_->Recover(task.stream);
    return absl::OkStatus();
  }
  if (task.stream == 0) {
    if (Begin(task.ticket)) return Start(task);
    auto expected = ipc::TicketState::kCancelled;
    if (!ring_->tickets[task.ticket].compare_exchange_strong(expected, ipc::TicketState::kBegun)) {
      return absl::CancelledError("the task was withdrawn");
    }
    std::optional<absl::Status> result = Start(task);
    if (!result) Cancel(task.ticket, absl::CancelledError("its owner cancelled it"));
    return result;
  }
  Count(task.ticket);
  scheduler_->Enqueue(runner_->BindToLink(task));
  return std::nullopt;
}

bool RingServer::Count(uint32_t ticket) {
  if (!counted_[ticket]) counted_[ticket] = account_->TryAdd(Quota::kRequests);
  return counted_[ticket];
}

bool RingServer::Begin(uint32_t ticket) {
  auto expected = ipc::TicketState::kQueued;
  return ring_->tickets[ticket].compare_exchange_strong(expected, ipc::TicketState::kBegun);
}

std::optional<absl::Status> RingServer::Start(const ipc::Task& task) {
  // These end here and now, and an offer that was admitted needs the first.
  const bool instant = task.kind == ipc::TaskKind::kOwnCall || task.kind == ipc::TaskKind::kResolve;
  if (!instant && !Count(task.ticket)) return account_->Refusal(Quota::kRequests);
  if (task.kind == ipc::TaskKind::kHostFunction) {
    Report(task.ticket, ipc::Verdict::kClientsTurn, absl::OkStatus());
  }
  return runner_->Start(task, session_->device->hardware() != nullptr
                                  ? scheduler_->DeviceOf(task.stream, *session_->device)
                                  : nullptr);
}

void RingServer::Cancel(uint32_t ticket, const absl::Status& reason) {
  runner_->Cancel(ticket, reason);
}

void RingServer::RecordMode(uint32_t stream, uint32_t context, FailureMode mode) {
  // Only a client that breaks the protocol lets the queue fill.
  ring_->modes.Append({stream, context, mode == FailureMode::kStop ? 1U : 0U});
}

void RingServer::Report(uint32_t ticket, ipc::Verdict verdict, const absl::Status& cause) {
  ipc::SessionRing& ring = *ring_;
  held_[ticket] = verdict == ipc::Verdict::kClientsTurn;
  if (!held_[ticket] && counted_[ticket]) {
    counted_[ticket] = false;
    account_->Subtract(Quota::kRequests);
  }
  notice_due_ |= held_[ticket] || !cause.ok();
  if (!cause.ok()) ipc::SetErrorText(ring, ticket, cause.message());
  ring.completions[completed_ % ipc::kCompletionRingSize] = {
      .ticket = ticket,
      .verdict = verdict,
      .code = static_cast<uint16_t>(cause.code()),
      .time_ns = std::chrono::nanoseconds(loop_.Now().time_since_epoch()).count()};
  ring.completions_posted.store(++completed_);
  // Sleepers are woken once for all that completes in this turn.
  Wake();
}

}  // namespace npulink::daemon
