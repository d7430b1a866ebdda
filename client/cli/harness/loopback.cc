#include "client/cli/harness/loopback.h"

#include <arpa/inet.h>
#include <sys/socket.h>

#include <cerrno>

#include "absl/strings/str_cat.h"

namespace npulink::harness {

std::string NodeIp(int node) { return absl::StrCat("127.0.0.", node + 1); }

absl::StatusOr<BoundSocket> BoundSocket::On(const std::string& ipv4) {
  BoundSocket bound{.fd = base::UniqueFd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)),
                    .address = {.sin_family = AF_INET}};
  if (inet_pton(AF_INET, ipv4.c_str(), &bound.address.sin_addr) != 1) {
    return absl::InvalidArgumentError(ipv4 + " is not an IPv4 address");
  }
  auto* const address = reinterpret_cast<sockaddr*>(&bound.address);
  socklen_t length = sizeof(bound.address);
  const int fd = bound.fd.get();
  const int on = 1;
  if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0 ||
      bind(fd, address, length) != 0 || getsockname(fd, address, &length) != 0) {
    return absl::ErrnoToStatus(errno, "cannot bind a port on " + ipv4);
  }
  return bound;
}

}  // namespace npulink::harness
