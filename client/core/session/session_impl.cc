#include "client/core/session/session_impl.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "client/core/base/fork_guard.h"
#include "client/core/base/waiting.h"
#include "client/core/session/replay.h"
#include "proto/base/status_macros.h"
#include "proto/ipc/push_fence.h"

namespace npulink::internal {
namespace {

// The time is short, because the destructor waits for the attempt in progress.
constexpr std::chrono::milliseconds kRetryTimeout{500};
constexpr std::chrono::milliseconds kRetryPause{50};

// Between attempts to attach again. It is a share of how long the daemon has been away.
constexpr std::chrono::milliseconds kShortestRedialPause{20};
constexpr std::chrono::milliseconds kLongestRedialPause{500};
constexpr int kRedialsPerAbsence = 16;

}  // namespace

absl::StatusOr<std::shared_ptr<SessionImpl>> SessionImpl::Open(const std::string& socket) {
  ASSIGN_OR_RETURN(SharedRing created, SharedRing::Create());
  auto ring = std::make_unique<SharedRing>(std::move(created));
  base::UniqueFd unanswered(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!unanswered.valid()) return absl::ErrnoToStatus(errno, "cannot create an eventfd");
  ASSIGN_OR_RETURN(auto connection, SessionConnection::Open(socket, *ring));

  std::shared_ptr<SessionImpl> impl(
      new SessionImpl(std::move(ring), std::move(connection), std::move(unanswered)),
      [](SessionImpl* self) {
        if (!InForkedChild()) delete self;
      });
  impl->streams_.set_self(std::shared_ptr<StreamTable>(impl, &impl->streams_));
  impl->completion_thread_.set_owner(impl);
  ASSIGN_OR_RETURN(impl->monitor_,
                   base::StartThread("npulink-monitor", [self = impl.get()] { self->Monitor(); }));
  return impl;
}

SessionImpl::SessionImpl(std::unique_ptr<SharedRing> ring,
                         std::unique_ptr<SessionConnection> connection, base::UniqueFd unanswered)
    : ring_(std::move(ring)),
      connection_(std::move(connection)),
      unanswered_(std::move(unanswered)),
      tasks_(*ring_, regions_),
      staging_(*ring_, regions_, tasks_),
      resources_(
          *connection_, regions_, staging_, [this] { eventfd_write(unanswered_.get(), 1); },
          [this](uint32_t endpoint) { Forget(endpoint); }) {}

void SessionImpl::Forget(uint32_t endpoint) {
  channels_.Forget(endpoint);
  labels_.Forget(endpoint);
  notes_.Take(endpoint);
}

SessionImpl::~SessionImpl() {
  resources_.FreeOpaque();
  // All endpoints are closed, but a push may still be waiting to hear that it is fenced.
  connection_->daemon()
      ->cleanup_budget()
      .Bound(ipc::kPushFenceTime + kCancelGrace,
             [this](Deadline deadline) {
               tasks_.AwaitPushes(deadline);
               return absl::OkStatus();
             })
      .IgnoreError();
  connection_->Close();
  if (monitor_.joinable()) monitor_.join();
}

void SessionImpl::Monitor() {
  while (true) {
    Accompany(*connection_->daemon());
    // First, so that no copy is under way when a transfer returns.
    staging_.Suspend();
    if (connection_->closed()) break;
    tasks_.Suspend(connection_->NoteAbsence());
    resources_.Settle(Clock::now() + kRetryTimeout).IgnoreError();
    if (!ComeBack()) break;
  }
  tasks_.Close(absl::CancelledError("its session was closed"));
  resources_.Settle(Clock::now() + kRetryTimeout).IgnoreError();
}

void SessionImpl::Accompany(const DaemonConnection& daemon) {
  std::array<pollfd, 2> watched{
      {{.fd = daemon.end_fd(), .events = POLLRDHUP}, {.fd = unanswered_.get(), .events = POLLIN}}};
  while (true) {
    poll(watched.data(), watched.size(), -1);
    if (daemon.HasEnded(kRetryPause)) return;
    if (eventfd_t count = 0; eventfd_read(unanswered_.get(), &count) == 0) {
      // A failure signals the eventfd again.
      resources_.Settle(Clock::now() + kRetryTimeout).IgnoreError();
    }
  }
}

bool SessionImpl::ComeBack() {
  for (const Clock::time_point lost = Clock::now(); !connection_->closed();) {
    const absl::Status failure = Restore();
    if (failure.ok()) return true;
    tasks_.Suspend(connection_->NoteAbsence(failure));
    const auto away = std::chrono::ceil<std::chrono::milliseconds>(Clock::now() - lost);
    connection_->Rest(
        std::clamp(away / kRedialsPerAbsence, kShortestRedialPause, kLongestRedialPause));
  }
  return false;
}

absl::Status SessionImpl::Restore() {
  ASSIGN_OR_RETURN(const std::shared_ptr<const DaemonConnection> daemon, connection_->Redial());
  return resources_.WhileUnchanged([&](SessionRecord record) {
    record.streams = streams_.Settings();
    record.channels = channels_.ByEndpoint();
    return labels_.WhileUnchanged([&](const Labels::Values& labels) {
      record.labels = &labels;
      RETURN_IF_ERROR(staging_.Resume());
      const absl::StatusOr<LostNames> lost_names = Replay(record, *connection_, *daemon);
      if (!lost_names.ok()) {
        staging_.Suspend();
        return lost_names.status();
      }
      resources_.NoteLostNames(*lost_names);
      connection_->Adopt(daemon);
      tasks_.Reopen();
      return absl::OkStatus();
    });
  });
}

}  // namespace npulink::internal
