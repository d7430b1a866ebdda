// The listening socket for the tcp lanes at one address. It challenges each connection, and hands
// it to the lane whose secret the caller proves to know.

#ifndef NPULINK_DRIVER_TCP_DATA_PORT_H_
#define NPULINK_DRIVER_TCP_DATA_PORT_H_

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "driver/runtime/acceptor.h"
#include "driver/tcp/handshake.h"
#include "proto/base/mutex.h"

namespace npulink::driver::tcp {

// Created and destroyed on its loop.
class DataPort {
 public:
  using Handler = absl::AnyInvocable<void(base::UniqueFd socket, const Greeting& greeting)>;

  static absl::StatusOr<std::unique_ptr<DataPort>> Open(EventLoop& loop, const std::string& ip,
                                                        absl::Span<const uint16_t> ports);

  // Any thread may call this. The handler runs at most once, on the port's loop.
  absl::StatusOr<Invitation> Expect(Handler handler);
  void Forget(const Invitation& invitation);

 private:
  // A connection that has not yet sent its whole greeting.
  struct Stranger {
    base::UniqueFd socket;
    EventLoop::Watch watch;
    Timer patience;
    Secret challenge{};
    Incoming<Greeting> greeting;
  };
  struct Expected {
    Secret secret{};
    Handler handler;
  };

  explicit DataPort(EventLoop& loop) : loop_(loop) {}

  void Challenge(base::UniqueFd socket);
  void ReadGreeting(uint64_t stranger_id);

  EventLoop& loop_;
  uint16_t port_ = 0;
  std::unique_ptr<Acceptor> acceptor_;
  std::map<uint64_t, Stranger> strangers_;
  uint64_t last_stranger_id_ = 0;

  base::Mutex mutex_;
  std::map<uint64_t, Expected> expected_ ABSL_GUARDED_BY(mutex_);
  uint64_t last_lane_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace npulink::driver::tcp

#endif  // NPULINK_DRIVER_TCP_DATA_PORT_H_
