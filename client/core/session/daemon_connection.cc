#include "client/core/session/daemon_connection.h"

#include <poll.h>
#include <sys/random.h>
#include <sys/socket.h>

#include <cerrno>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "client/core/base/waiting.h"
#include "proto/base/status_macros.h"
#include "proto/ipc/descriptors.h"

namespace npulink::internal {
namespace {

// A dying daemon's sockets close one after the other.
constexpr std::chrono::milliseconds kTimeToDie{250};

}  // namespace

absl::StatusOr<uint64_t> RandomId() {
  uint64_t id = 0;
  while (id == 0) {
    if (getrandom(&id, sizeof(id), 0) < 0 && errno != EINTR) {
      return absl::ErrnoToStatus(errno, "cannot get random bytes");
    }
  }
  return id;
}

absl::Status DaemonEnded(const std::string& socket) {
  return absl::UnavailableError(
      absl::StrCat("npulinkd at ", socket,
                   " has ended or restarted; see its log. This process attaches again by itself, "
                   "so try again once the daemon runs"));
}

absl::Status EarlierCallUnanswered() {
  return absl::DeadlineExceededError(
      "npulinkd has not answered an earlier call; see whether it is stopped or overloaded");
}

absl::StatusOr<std::shared_ptr<const DaemonConnection>> DaemonConnection::Connect(
    const std::string& socket) {
  ASSIGN_OR_RETURN(std::unique_ptr<Control> control, Control::Connect(socket));
  absl::StatusOr<base::UniqueFd> descriptors =
      ipc::ConnectUnix(ipc::DescriptorSocketPath(control->socket()), SOCK_SEQPACKET);
  if (!descriptors.ok()) {
    const absl::Status& failure = descriptors.status();
    if (absl::IsResourceExhausted(failure)) {
      return absl::ResourceExhaustedError(
          absl::StrCat("cannot reach npulinkd's second socket (", failure.message(),
                       "); raise this process's limits, such as `ulimit -n`"));
    }
    return absl::Status(
        absl::IsNotFound(failure) ? absl::StatusCode::kUnavailable : failure.code(),
        absl::StrCat("cannot reach npulinkd's second socket (", failure.message(),
                     "); a container needs the whole folder of ", control->socket(), " mounted"));
  }
  ASSIGN_OR_RETURN(const uint64_t token, RandomId());
  return std::shared_ptr<const DaemonConnection>(
      new DaemonConnection(std::move(control), *std::move(descriptors), token));
}

DaemonConnection::DaemonConnection(std::unique_ptr<Control> control, base::UniqueFd descriptors,
                                   uint64_t token)
    : control_(std::move(control)),
      descriptors_(std::move(descriptors)),
      closed_in_children_(descriptors_.get()),
      token_(token) {}

absl::Status DaemonConnection::SendForAttach(absl::Span<const int> descriptors) const {
  return Explain(ipc::SendParcel(descriptors_.get(), token_, descriptors));
}

absl::Status DaemonConnection::SendSegment(uint64_t id, int memfd) const {
  return Explain(ipc::SendParcel(descriptors_.get(), id, {memfd}));
}

bool DaemonConnection::HasEnded(std::chrono::milliseconds patience) const {
  pollfd watch{.fd = descriptors_.get(), .events = POLLRDHUP};
  return poll(&watch, 1, static_cast<int>(patience.count())) > 0;
}

void DaemonConnection::Leave() const { shutdown(descriptors_.get(), SHUT_WR); }
void DaemonConnection::End() const {
  shutdown(descriptors_.get(), SHUT_RDWR);
  control_->CancelCalls();
}

absl::Status DaemonConnection::Explain(absl::Status status) const {
  const bool may_be_lost =
      absl::IsUnavailable(status) || absl::IsCancelled(status) || absl::IsUnknown(status);
  return may_be_lost && HasEnded(kTimeToDie) ? DaemonEnded(control_->socket()) : std::move(status);
}

}  // namespace npulink::internal
