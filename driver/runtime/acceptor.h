// Takes the connections of a listening socket, on an event loop.

#ifndef NPULINK_DRIVER_RUNTIME_ACCEPTOR_H_
#define NPULINK_DRIVER_RUNTIME_ACCEPTOR_H_

#include <memory>

#include "absl/status/statusor.h"
#include "driver/runtime/event_loop.h"
#include "proto/base/unique_fd.h"

namespace npulink::driver {

// Created, used and destroyed on the loop's thread.
class Acceptor {
 public:
  // The connections are non-blocking.
  using Handler = absl::AnyInvocable<void(base::UniqueFd connection)>;

  static absl::StatusOr<std::unique_ptr<Acceptor>> Start(EventLoop& loop, base::UniqueFd listener,
                                                         Handler handler);

  // Takes those that are waiting now, without waiting for the loop to notice them.
  void AcceptWaiting();

 private:
  Acceptor(EventLoop& loop, base::UniqueFd listener, Handler handler)
      : loop_(loop), listener_(std::move(listener)), handler_(std::move(handler)) {}

  EventLoop& loop_;
  base::UniqueFd listener_;
  Handler handler_;
  EventLoop::Watch watch_;
  Timer retry_;
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_RUNTIME_ACCEPTOR_H_
