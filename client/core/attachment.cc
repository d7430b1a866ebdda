#include "client/core/attachment.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <array>
#include <cerrno>
#include <utility>

#include "client/core/fork_guard.h"
#include "client/core/threads.h"
#include "proto/ipc/status_macros.h"

namespace npulink::internal {
namespace {

// Short, because the destructor waits for the attempt in progress.
constexpr std::chrono::milliseconds kRetryTimeout{500};
constexpr std::chrono::milliseconds kRetryPause{50};

}  // namespace

absl::StatusOr<std::shared_ptr<Attachment>> Attachment::Open(const std::string& socket) {
  ASSIGN_OR_RETURN(const uint64_t incarnation, RandomId());
  ASSIGN_OR_RETURN(SharedRing ring, SharedRing::Create());
  ipc::UniqueFd unanswered(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!unanswered.valid()) return absl::ErrnoToStatus(errno, "cannot create an eventfd");
  ASSIGN_OR_RETURN(auto connection, Connection::Open(socket, ring, incarnation));

  std::shared_ptr<Attachment> attachment(
      new Attachment(std::move(ring), std::move(connection), std::move(unanswered)),
      [](Attachment* self) {
        if (!InForkedChild()) delete self;
      });
  attachment->streams_.set_self(std::shared_ptr<StreamLedger>(attachment, &attachment->streams_));
  attachment->watcher_.set_owner(attachment);
  ASSIGN_OR_RETURN(attachment->monitor_,
                   StartThread("npulink-monitor", [self = attachment.get()] { self->Monitor(); }));
  return attachment;
}

Attachment::Attachment(SharedRing ring, std::unique_ptr<Connection> connection,
                       ipc::UniqueFd unanswered)
    : ring_(std::move(ring)),
      connection_(std::move(connection)),
      unanswered_(std::move(unanswered)),
      tasks_(ring_, regions_),
      staging_(ring_, regions_, tasks_),
      objects_(*connection_, regions_, staging_, [this] { eventfd_write(unanswered_.get(), 1); }) {}

Attachment::~Attachment() {
  objects_.FreeOpaque();
  detached_ = true;
  connection_->End();
  if (monitor_.joinable()) monitor_.join();
}

void Attachment::Monitor() {
  std::array<pollfd, 2> watched{{{.fd = connection_->end_fd(), .events = POLLRDHUP},
                                 {.fd = unanswered_.get(), .events = POLLIN}}};
  while (true) {
    poll(watched.data(), watched.size(), -1);
    if (connection_->HasEnded(kRetryPause)) break;
    if (eventfd_t count = 0; eventfd_read(unanswered_.get(), &count) == 0) {
      // A failure signals the eventfd again.
      objects_.Settle(Clock::now() + kRetryTimeout).IgnoreError();
    }
  }
  // In this order, so that no copy is under way when a transfer returns.
  staging_.Stop();
  tasks_.Close(detached_ ? absl::CancelledError("its session was closed")
                         : connection_->EndedError());
  objects_.Settle(Clock::now() + kRetryTimeout).IgnoreError();
}

}  // namespace npulink::internal
