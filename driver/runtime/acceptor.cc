#include "driver/runtime/acceptor.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <cerrno>

#include "proto/base/status_macros.h"

namespace npulink::driver {

absl::StatusOr<std::unique_ptr<Acceptor>> Acceptor::Start(EventLoop& loop, base::UniqueFd listener,
                                                          Handler handler) {
  std::unique_ptr<Acceptor> acceptor(new Acceptor(loop, std::move(listener), std::move(handler)));
  ASSIGN_OR_RETURN(acceptor->watch_,
                   loop.WatchFd(acceptor->listener_.get(), EPOLLIN | EPOLLET,
                                [self = acceptor.get()](uint32_t) { self->AcceptWaiting(); }));
  return acceptor;
}

void Acceptor::AcceptWaiting() {
  for (int taken = 0; taken < SOMAXCONN; ++taken) {
    base::UniqueFd connection(
        accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (connection.valid()) {
      handler_(std::move(connection));
    } else if (errno == EAGAIN) {
      return;
    } else if (errno != ECONNABORTED) {
      break;
    }
  }
  // Out of descriptors, or flooded. No new event will come for those that still wait.
  retry_ = loop_.After(std::chrono::milliseconds(50), [this] { AcceptWaiting(); });
}

}  // namespace npulink::driver
