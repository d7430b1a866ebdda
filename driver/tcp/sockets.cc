#include "driver/tcp/sockets.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <memory>

#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"

namespace npulink::driver::tcp {
namespace {

using Address = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

absl::StatusOr<Address> AddressOf(const std::string& ip, uint16_t port) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(ip.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) {
    return absl::InvalidArgumentError(absl::StrCat("'", ip, "' is not an IP address"));
  }
  return Address(found, freeaddrinfo);
}

base::UniqueFd SocketFor(const addrinfo& address) {
  base::UniqueFd fd(socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int on = 1;
  if (fd.valid()) setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  return fd;
}

std::string IpOf(int socket, decltype(&getsockname) get_address) {
  sockaddr_in6 address{};
  socklen_t size = sizeof(address);
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  if (get_address(socket, generic, &size) != 0) return "";
  // A link-local address would be written with its interface.
  address.sin6_scope_id = 0;
  std::array<char, INET6_ADDRSTRLEN> text{};
  getnameinfo(generic, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

}  // namespace

absl::StatusOr<base::UniqueFd> ListenOnAny(const std::string& ip,
                                           absl::Span<const uint16_t> ports) {
  for (const uint16_t port : ports) {
    ASSIGN_OR_RETURN(const Address address, AddressOf(ip, port));
    base::UniqueFd fd = SocketFor(*address);
    if (fd.valid() && bind(fd.get(), address->ai_addr, address->ai_addrlen) == 0 &&
        listen(fd.get(), SOMAXCONN) == 0) {
      return fd;
    }
    if (errno != EADDRINUSE && errno != EACCES) {
      return absl::ErrnoToStatus(errno, absl::StrCat("cannot listen for data on ", ip));
    }
  }
  return absl::UnavailableError(absl::StrCat("none of the ", ports.size(), " data ports of ", ip,
                                             " is free; widen this node's avail_ports"));
}

absl::StatusOr<base::UniqueFd> Dial(const std::string& ip, uint16_t port,
                                    const std::string& from_ip) {
  ASSIGN_OR_RETURN(const Address to, AddressOf(ip, port));
  base::UniqueFd fd = SocketFor(*to);
  const auto failure = [&] {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot reach port ", port, " of ", ip,
                                                   from_ip.empty() ? "" : " from ", from_ip));
  };
  if (!fd.valid()) return failure();
  if (!from_ip.empty()) {
    ASSIGN_OR_RETURN(const Address from, AddressOf(from_ip, 0));
    if (bind(fd.get(), from->ai_addr, from->ai_addrlen) != 0) return failure();
  }
  if (connect(fd.get(), to->ai_addr, to->ai_addrlen) != 0 && errno != EINPROGRESS) return failure();
  return fd;
}

std::string LocalIpOf(int socket) { return IpOf(socket, getsockname); }
std::string RemoteIpOf(int socket) { return IpOf(socket, getpeername); }

}  // namespace npulink::driver::tcp
