#include "daemon/stream/ring_server.h"

#include <sys/epoll.h>

#include <atomic>
#include <utility>

#include "absl/strings/str_cat.h"
#include "daemon/log.h"
#include "proto/ipc/futex.h"
#include "proto/ipc/status_macros.h"

namespace npulink::daemon {
namespace {

// Sessions on one loop take turns.
constexpr int kTasksPerTurn = 32;

}  // namespace

std::shared_ptr<RingServer> RingServer::Start(driver::EventLoop& loop, Parts parts) {
  std::shared_ptr<RingServer> server(new RingServer(loop, std::move(parts)));
  server->parts_.memory->staging =
      std::make_shared<Staging>(loop, server->parts_.ring, [self = server.get()] { self->Wake(); });
  loop.Post([server] {
    // The descriptor is the client's choice, so it is watched but never read.
    auto watch = server->loop_.WatchFd(server->parts_.doorbell.get(), EPOLLIN | EPOLLET,
                                       [self = server.get()](uint32_t) { self->Wake(); });
    if (watch.ok()) {
      server->doorbell_watch_ = *std::move(watch);
    } else {
      Log(Level::kWarning, "session ", server->parts_.memory->owner, ": ",
          watch.status().message());
    }
  });
  return server;
}

void RingServer::Close() {
  loop_.Post([this, self = shared_from_this()] {
    closed_ = true;
    loop_.Deactivate(this);
    doorbell_watch_.reset();
    parts_.memory->staging->Close();
    running_.clear();
    parts_ = {};
  });
}

void RingServer::Wake() {
  if (!std::exchange(polling_, true)) parts_.ring->daemon_polling.store(1);
  loop_.Activate(this);
}

bool RingServer::Poll() {
  ipc::SessionRing& ring = *parts_.ring;
  bool busy = parts_.memory->staging->Poll();
  const uint32_t submitted = ring.tasks_submitted.load(std::memory_order_acquire);
  for (int i = 0; i < kTasksPerTurn && taken_ != submitted; ++i) {
    const ipc::Task task = ring.tasks[taken_ % ipc::kTaskRingSize];
    ring.tasks_taken.store(++taken_, std::memory_order_release);
    // Keeps the compiler from reading the ring again in place of the copy.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    Take(task);
    busy = true;
  }
  if (std::exchange(announced_, completed_) != completed_) {
    if (ring.completion_sleepers.load() != 0) ipc::FutexWakeAll(ring.completions_posted);
    busy = true;
  }
  if (busy) loop_.StayAwake();
  return busy;
}

bool RingServer::Rest() {
  ipc::SessionRing& ring = *parts_.ring;
  ring.daemon_polling.store(0);
  polling_ = ring.tasks_submitted.load() != taken_ || announced_ != completed_ ||
             parts_.memory->staging->HasServedOrders();
  if (polling_) ring.daemon_polling.store(1);
  return !polling_;
}

void RingServer::Take(const ipc::Task& task) {
  if (task.kind == ipc::TaskKind::kCancel) return Cancel(task.ticket);
  if (task.ticket >= ipc::kTickets || running_.contains(task.ticket)) return;
  auto expected = ipc::TicketState::kQueued;
  const bool claimed = parts_.ring->tickets[task.ticket].compare_exchange_strong(
      expected, ipc::TicketState::kClaimed);
  const absl::Status refusal =
      claimed ? StartTransfer(task) : absl::CancelledError("the task was withdrawn");
  if (!refusal.ok()) Complete(task.ticket, refusal);
}

absl::StatusOr<std::vector<uint64_t>> RingServer::CopyOut(ipc::ArenaSpan span) const {
  if (span.words > ipc::kMaxSelectionWords || span.offset > ipc::kArenaWords - span.words) {
    return absl::InvalidArgumentError("the list of pieces lies outside the ring");
  }
  const uint64_t* first = parts_.ring->arena.data() + span.offset;
  return std::vector<uint64_t>(first, first + span.words);
}

absl::StatusOr<Extents> RingServer::ResolveLocal(const ipc::Task& task, ipc::ArenaSpan span) const {
  ASSIGN_OR_RETURN(const std::vector<uint64_t> words, CopyOut(span));
  return parts_.memory->space.Resolve(words, {task.endpoint, task.newest_region, "local"});
}

absl::Status RingServer::StartTransfer(const ipc::Task& task) {
  const bool push = task.kind == ipc::TaskKind::kPush;
  TransferRequest request{.action = push ? Action::kPush : Action::kPull,
                          .timeout = std::chrono::milliseconds(task.timeout_ms)};
  std::shared_ptr<Conduit> conduit;
  if (push || task.kind == ipc::TaskKind::kPull) {
    ASSIGN_OR_RETURN(conduit, parts_.conduits->Find({task.endpoint, task.target}));
    ASSIGN_OR_RETURN(request.remote_selection, CopyOut(push ? task.destination : task.source));
  } else if (task.kind == ipc::TaskKind::kCopy) {
    ASSIGN_OR_RETURN(Extents source, ResolveLocal(task, task.source));
    request.action = Action::kCopy;
    request.local_source = std::make_shared<Side>(std::move(source), parts_.memory, nullptr);
  } else {
    return absl::UnimplementedError(absl::StrCat("this daemon knows no task of kind ",
                                                 static_cast<uint32_t>(task.kind), "; upgrade it"));
  }
  ASSIGN_OR_RETURN(Extents extents, ResolveLocal(task, push ? task.source : task.destination));

  Running& running = running_[task.ticket];
  running.path = conduit != nullptr ? conduit->path : parts_.local_path;
  request.side = std::make_shared<Side>(
      std::move(extents), parts_.memory, std::move(conduit),
      [self = shared_from_this(), ticket = task.ticket](absl::Status outcome) {
        self->loop_.Post(
            [self, ticket, result = std::move(outcome)] { self->Complete(ticket, result); });
      });
  running.side = request.side;
  running.path->Start(std::move(request));
  return absl::OkStatus();
}

void RingServer::Cancel(uint32_t ticket) {
  const auto running = running_.find(ticket);
  if (running == running_.end()) return;
  if (const std::shared_ptr<Side> side = running->second.side.lock()) {
    side->Revoke(absl::DeadlineExceededError("the transfer ran past its time-out"));
    running->second.path->Sweep();
  }
}

void RingServer::Complete(uint32_t ticket, const absl::Status& result) {
  if (closed_) return;
  running_.erase(ticket);
  ipc::SessionRing& ring = *parts_.ring;
  if (!result.ok()) {
    auto& text = ring.error_texts[ticket];
    text[result.message().copy(text.data(), text.size() - 1)] = '\0';
  }
  ring.completions[completed_ % ipc::kTickets] = {ticket, static_cast<uint32_t>(result.code())};
  ring.completions_posted.store(++completed_);
  // Sleepers are woken once for all that completes in this turn.
  Wake();
}

}  // namespace npulink::daemon
