#include "client/cli/harness/wire.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

namespace npulink::harness {
namespace {

absl::Status WholeMessage(ssize_t moved, size_t bytes) {
  if (moved == static_cast<ssize_t>(bytes)) return absl::OkStatus();
  return absl::UnavailableError("the other process has gone");
}

}  // namespace

absl::StatusOr<std::pair<Wire, Wire>> Wire::Pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot make a pair of sockets");
  }
  return std::pair(Wire(ends[0]), Wire(ends[1]));
}

absl::Status Wire::SendBytes(const void* message, size_t bytes) const {
  return WholeMessage(TEMP_FAILURE_RETRY(send(fd(), message, bytes, MSG_NOSIGNAL)), bytes);
}

absl::Status Wire::ReceiveBytes(void* message, size_t bytes) const {
  return WholeMessage(TEMP_FAILURE_RETRY(recv(fd(), message, bytes, MSG_TRUNC)), bytes);
}

}  // namespace npulink::harness
