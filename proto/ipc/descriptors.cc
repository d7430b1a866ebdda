#include "proto/ipc/descriptors.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"

namespace npulink::ipc {
namespace {

absl::StatusOr<sockaddr_un> UnixAddress(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof(address.sun_path)) {
    return absl::InvalidArgumentError(absl::StrCat("the socket path ", path, " is longer than ",
                                                   sizeof(address.sun_path) - 1,
                                                   " bytes; choose a shorter one"));
  }
  path.copy(address.sun_path, path.size());
  return address;
}

// This is one label and room for the descriptors, laid out for sendmsg and recvmsg.
struct Envelope {
  Envelope() = default;
  Envelope(const Envelope&) = delete;
  Envelope& operator=(const Envelope&) = delete;

  uint64_t label = 0;
  iovec payload{&label, sizeof(label)};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxParcelDescriptors * sizeof(int))> rights{};
  msghdr message{.msg_iov = &payload,
                 .msg_iovlen = 1,
                 .msg_control = rights.data(),
                 .msg_controllen = rights.size()};
};

}  // namespace

std::string ControlSocketPath(const std::string& given) {
  if (!given.empty()) return given;
  const char* from_environment = secure_getenv("NPULINK_SOCKET");
  if (from_environment != nullptr && *from_environment != '\0') return from_environment;
  return kDefaultSocketPath;
}

std::string DescriptorSocketPath(const std::string& control_socket) {
  return control_socket + ".fd";
}

absl::StatusOr<base::UniqueFd> ConnectUnix(const std::string& path, int type) {
  ASSIGN_OR_RETURN(const sockaddr_un address, UnixAddress(path));
  base::UniqueFd fd(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!fd.valid() ||
      connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
    return absl::ErrnoToStatus(errno, path);
  }
  return fd;
}

absl::StatusOr<base::UniqueFd> ListenUnix(const std::string& path, int type,
                                          std::optional<gid_t> group) {
  ASSIGN_OR_RETURN(const sockaddr_un address, UnixAddress(path));
  base::UniqueFd fd(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const std::string failure = absl::StrCat("cannot listen on ", path);
  if (!fd.valid() ||
      bind(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
    return absl::ErrnoToStatus(errno, failure);
  }
  // Nobody can connect before listen(), so the rights are in force from the first connection on.
  if (group && lchown(path.c_str(), static_cast<uid_t>(-1), *group) != 0) {
    const int cause = errno;
    unlink(path.c_str());
    return absl::ErrnoToStatus(cause, absl::StrCat("cannot give ", path, " to the group ", *group,
                                                   ", which takes root or a member of it"));
  }
  if (chmod(path.c_str(), 0660) != 0 || listen(fd.get(), SOMAXCONN) != 0) {
    return absl::ErrnoToStatus(errno, failure);
  }
  return fd;
}

absl::Status SendParcel(int socket, uint64_t label, absl::Span<const int> descriptors) {
  Envelope envelope;
  envelope.label = label;
  const size_t bytes = descriptors.size() * sizeof(int);
  cmsghdr* rights = CMSG_FIRSTHDR(&envelope.message);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(bytes);
  std::memcpy(CMSG_DATA(rights), descriptors.data(), bytes);
  envelope.message.msg_controllen = CMSG_SPACE(bytes);
  if (sendmsg(socket, &envelope.message, MSG_NOSIGNAL) < 0) {
    return absl::UnavailableError(
        absl::ErrnoToStatus(errno, "cannot pass descriptors to npulinkd").message());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Parcel>> ReceiveParcel(int socket, bool has_room) {
  Envelope envelope;
  if (!has_room) envelope.message.msg_controllen = 0;
  const ssize_t received = recvmsg(socket, &envelope.message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
  if (received < 0 && errno == EAGAIN) return std::nullopt;
  if (received < 0) return absl::ErrnoToStatus(errno, "cannot receive descriptors");

  Parcel parcel{.label = envelope.label};
  const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.message);
  if (rights != nullptr && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
    for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= rights->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(rights) + at, sizeof(fd));
      parcel.descriptors.emplace_back(fd);
    }
  }
  const bool labelled = received == sizeof(envelope.label);
  if (!labelled && parcel.descriptors.empty())
    return absl::UnavailableError("the socket was closed");
  parcel.whole = labelled && (envelope.message.msg_flags & MSG_CTRUNC) == 0;
  return parcel;
}

absl::Status LockWhileAlive(int memfd) {
  struct flock lock {
    .l_type = F_WRLCK
  };
  if (fcntl(memfd, F_SETLK, &lock) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot lock the task ring's memory");
}

bool IsLocked(int memfd) {
  struct flock lock {
    .l_type = F_WRLCK
  };
  return fcntl(memfd, F_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

}  // namespace npulink::ipc
