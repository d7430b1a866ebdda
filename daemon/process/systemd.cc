#include "daemon/process/systemd.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdlib>
#include <cstring>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "daemon/process/log.h"
#include "proto/base/text.h"
#include "proto/base/unique_fd.h"

namespace npulink::daemon {
namespace {

absl::string_view Variable(const char* name) {
  return absl::NullSafeStringView(secure_getenv(name));
}

bool NamesThisProcess(absl::string_view pid) { return pid == absl::StrCat(getpid()); }

void NotifySystemd(absl::string_view state) {
  const absl::string_view path = Variable("NOTIFY_SOCKET");
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof(address.sun_path)) return;
  path.copy(address.sun_path, path.size());
  if (path[0] == '@') address.sun_path[0] = '\0';
  const base::UniqueFd sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sendto(sender.get(), state.data(), state.size(), MSG_NOSIGNAL,
         reinterpret_cast<const sockaddr*>(&address),
         offsetof(sockaddr_un, sun_path) + path.size());
}

const char* AssignmentOf(Phase phase) {
  switch (phase) {
    case Phase::kReady:
      return "READY=1\n";
    case Phase::kReloading:
      return "RELOADING=1\n";
    case Phase::kStopping:
      return "STOPPING=1\n";
    case Phase::kFailed:
      break;
  }
  return "";
}

}  // namespace

void Announce(Phase phase, absl::string_view text) {
  // systemd drops a message of more than 4 KiB whole.
  constexpr size_t kLongestText = 1000;
  const std::string status =
      base::Printable(text.substr(0, kLongestText), base::Escapes::kHexBeyondAscii);
  NotifySystemd(absl::StrCat(AssignmentOf(phase), "STATUS=", status));
}

std::optional<std::chrono::microseconds> WatchdogTimeout() {
  uint64_t microseconds = 0;
  const absl::string_view watched = Variable("WATCHDOG_PID");
  if (!absl::SimpleAtoi(Variable("WATCHDOG_USEC"), &microseconds) || microseconds == 0 ||
      !(watched.empty() || NamesThisProcess(watched))) {
    return std::nullopt;
  }
  return std::chrono::microseconds(microseconds);
}

void FeedWatchdog() { NotifySystemd("WATCHDOG=1"); }

absl::StatusOr<int> TakePassedSockets() {
  if (!NamesThisProcess(Variable("LISTEN_PID")) || Variable("LISTEN_FDS").empty()) return 0;
  constexpr absl::string_view kFailure = "cannot take the sockets of $LISTEN_FDS";
  int count = 0;
  if (!absl::SimpleAtoi(Variable("LISTEN_FDS"), &count) || count <= 0)
    return absl::ErrnoToStatus(EINVAL, kFailure);
  for (int i = 0; i < count; ++i) {
    if (fcntl(kFirstPassedSocket + i, F_SETFD, FD_CLOEXEC) != 0)
      return absl::ErrnoToStatus(errno, kFailure);
  }
  return count;
}

bool ListensAt(int socket, int type, const std::string& path) {
  const auto option = [socket](int name) {
    int value = 0;
    socklen_t size = sizeof(value);
    getsockopt(socket, SOL_SOCKET, name, &value, &size);
    return value;
  };
  sockaddr_un address{};
  socklen_t size = sizeof(address) - 1;
  return option(SO_DOMAIN) == AF_UNIX && option(SO_TYPE) == type && option(SO_ACCEPTCONN) != 0 &&
         getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size) == 0 &&
         path == address.sun_path;
}

}  // namespace npulink::daemon
