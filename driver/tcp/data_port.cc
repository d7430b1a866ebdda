#include "driver/tcp/data_port.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "proto/ipc/status_macros.h"

namespace npulink::driver::tcp {
namespace {

constexpr std::chrono::seconds kSecretTimeout{10};
constexpr size_t kMaxStrangers = 1024;

using Address = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

absl::StatusOr<Address> AddressOf(const std::string& ip, uint16_t port) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(ip.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) {
    return absl::InvalidArgumentError(absl::StrCat("'", ip, "' is not an IP address"));
  }
  return Address(found, freeaddrinfo);
}

ipc::UniqueFd SocketFor(const addrinfo& address) {
  ipc::UniqueFd fd(socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int on = 1;
  if (fd.valid()) setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  return fd;
}

// Takes as long for a near miss as for any other.
bool IsSame(const Secret& a, const Secret& b) { return ((a[0] ^ b[0]) | (a[1] ^ b[1])) == 0; }

}  // namespace

absl::StatusOr<ipc::UniqueFd> ListenOnAny(const std::string& ip, absl::Span<const uint16_t> ports) {
  for (const uint16_t port : ports) {
    ASSIGN_OR_RETURN(const Address address, AddressOf(ip, port));
    ipc::UniqueFd fd = SocketFor(*address);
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

absl::StatusOr<ipc::UniqueFd> Dial(const std::string& ip, uint16_t port,
                                   const std::string& from_ip) {
  ASSIGN_OR_RETURN(const Address to, AddressOf(ip, port));
  ipc::UniqueFd fd = SocketFor(*to);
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

absl::StatusOr<std::unique_ptr<DataPort>> DataPort::Open(EventLoop& loop, const std::string& ip,
                                                         absl::Span<const uint16_t> ports) {
  ASSIGN_OR_RETURN(ipc::UniqueFd listener, ListenOnAny(ip, ports));
  // The port lies at the same place in an IPv4 address.
  sockaddr_in6 bound{};
  socklen_t size = sizeof(bound);
  if (getsockname(listener.get(), reinterpret_cast<sockaddr*>(&bound), &size) != 0) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot listen for data on ", ip));
  }
  std::unique_ptr<DataPort> port(new DataPort(loop));
  port->port_ = ntohs(bound.sin6_port);
  ASSIGN_OR_RETURN(port->acceptor_, Acceptor::Start(loop, std::move(listener),
                                                    [self = port.get()](ipc::UniqueFd socket) {
                                                      self->Greet(std::move(socket));
                                                    }));
  return port;
}

absl::StatusOr<Secret> DataPort::Expect(Acceptor::Handler handler) {
  Secret secret{};
  if (getentropy(secret.data(), sizeof(secret)) != 0) {
    return absl::ErrnoToStatus(errno, "cannot draw a secret");
  }
  const std::lock_guard lock(mutex_);
  expected_.emplace(secret, std::move(handler));
  return secret;
}

void DataPort::Forget(const Secret& secret) {
  const std::lock_guard lock(mutex_);
  expected_.erase(secret);
}

void DataPort::Greet(ipc::UniqueFd socket) {
  if (strangers_.size() >= kMaxStrangers) strangers_.erase(strangers_.begin());
  const uint64_t id = ++last_stranger_id_;
  auto watch = loop_.WatchFd(socket.get(), EPOLLIN, [this, id](uint32_t) { ReadSecret(id); });
  if (!watch.ok()) return;
  strangers_.emplace(
      id, Stranger{.socket = std::move(socket),
                   .watch = *std::move(watch),
                   .patience = loop_.After(kSecretTimeout, [this, id] { strangers_.erase(id); })});
}

void DataPort::ReadSecret(uint64_t stranger_id) {
  Stranger& stranger = strangers_.at(stranger_id);
  const ssize_t received = recv(stranger.socket.get(),
                                reinterpret_cast<char*>(stranger.secret.data()) + stranger.received,
                                sizeof(Secret) - stranger.received, 0);
  if (received < 0 && errno == EAGAIN) return;
  if (received > 0) {
    stranger.received += received;
    if (stranger.received < sizeof(Secret)) return;
    stranger.watch.reset();
    const std::lock_guard lock(mutex_);
    // Not the map's own search, whose time would tell how a guess compares with each secret.
    const auto lane = std::ranges::find_if(
        expected_, [&](const auto& entry) { return IsSame(entry.first, stranger.secret); });
    if (lane != expected_.end()) expected_.extract(lane).mapped()(std::move(stranger.socket));
  }
  strangers_.erase(stranger_id);
}

}  // namespace npulink::driver::tcp
