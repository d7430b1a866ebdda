#include "driver/tcp/data_port.h"

#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "driver/tcp/sockets.h"
#include "proto/base/status_macros.h"

namespace npulink::driver::tcp {
namespace {

constexpr std::chrono::seconds kGreetingTimeout{10};
constexpr size_t kMaxStrangers = 1024;

}  // namespace

absl::StatusOr<std::unique_ptr<DataPort>> DataPort::Open(EventLoop& loop, const std::string& ip,
                                                         absl::Span<const uint16_t> ports) {
  ASSIGN_OR_RETURN(base::UniqueFd listener, ListenOnAny(ip, ports));
  // The port lies at the same place in an IPv4 address.
  sockaddr_in6 bound{};
  socklen_t size = sizeof(bound);
  if (getsockname(listener.get(), reinterpret_cast<sockaddr*>(&bound), &size) != 0) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot listen for data on ", ip));
  }
  std::unique_ptr<DataPort> port(new DataPort(loop));
  port->port_ = ntohs(bound.sin6_port);
  ASSIGN_OR_RETURN(port->acceptor_, Acceptor::Start(loop, std::move(listener),
                                                    [self = port.get()](base::UniqueFd socket) {
                                                      self->Challenge(std::move(socket));
                                                    }));
  return port;
}

absl::StatusOr<Invitation> DataPort::Expect(Handler handler) {
  ASSIGN_OR_RETURN(const Secret secret, DrawSecret());
  const base::Lock lock(mutex_);
  expected_.emplace(++last_lane_, Expected{secret, std::move(handler)});
  return Invitation{secret, port_, last_lane_};
}

void DataPort::Forget(const Invitation& invitation) {
  const base::Lock lock(mutex_);
  expected_.erase(invitation.lane);
}

void DataPort::Challenge(base::UniqueFd socket) {
  if (strangers_.size() >= kMaxStrangers) strangers_.erase(strangers_.begin());
  const absl::StatusOr<Secret> challenge = DrawSecret();
  if (!challenge.ok() || !SendWhole(socket.get(), *challenge).ok()) return;
  const uint64_t id = ++last_stranger_id_;
  auto watch = loop_.WatchFd(socket.get(), EPOLLIN, [this, id](uint32_t) { ReadGreeting(id); });
  if (!watch.ok()) return;
  strangers_.emplace(
      id, Stranger{.socket = std::move(socket),
                   .watch = *std::move(watch),
                   .patience = loop_.After(kGreetingTimeout, [this, id] { strangers_.erase(id); }),
                   .challenge = *challenge});
}

void DataPort::ReadGreeting(uint64_t stranger_id) {
  Stranger& stranger = strangers_.at(stranger_id);
  const absl::StatusOr<bool> whole = stranger.greeting.Receive(stranger.socket.get());
  if (whole.ok() && !*whole) return;
  if (whole.ok()) {
    stranger.watch.reset();
    const Greeting& greeting = stranger.greeting.value();
    const base::Lock lock(mutex_);
    const auto lane = expected_.find(greeting.lane);
    if (lane != expected_.end() && greeting.Proves(lane->second.secret, stranger.challenge)) {
      expected_.extract(lane).mapped().handler(std::move(stranger.socket), greeting);
    }
  }
  strangers_.erase(stranger_id);
}

}  // namespace npulink::driver::tcp
