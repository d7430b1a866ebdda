// The listening socket for the tcp lanes at one address. A connection starts with a one-time secret
// that went over the control plane, which says whose lane it is.

#ifndef NPULINK_DRIVER_TCP_DATA_PORT_H_
#define NPULINK_DRIVER_TCP_DATA_PORT_H_

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "driver/acceptor.h"

namespace npulink::driver::tcp {

using Secret = std::array<uint64_t, 2>;

// A non-blocking socket that listens on the first of the ports that is free.
absl::StatusOr<ipc::UniqueFd> ListenOnAny(const std::string& ip, absl::Span<const uint16_t> ports);

// A non-blocking socket whose connection is under way.
absl::StatusOr<ipc::UniqueFd> Dial(const std::string& ip, uint16_t port,
                                   const std::string& from_ip = "");

// Created and destroyed on its loop.
class DataPort {
 public:
  static absl::StatusOr<std::unique_ptr<DataPort>> Open(EventLoop& loop, const std::string& ip,
                                                        absl::Span<const uint16_t> ports);

  uint16_t port() const { return port_; }

  // From any thread. The handler runs at most once, on the port's loop.
  absl::StatusOr<Secret> Expect(Acceptor::Handler handler);
  void Forget(const Secret& secret);

 private:
  // A connection that has not yet sent its whole secret.
  struct Stranger {
    ipc::UniqueFd socket;
    EventLoop::Watch watch;
    Timer patience;
    Secret secret{};
    size_t received = 0;
  };

  explicit DataPort(EventLoop& loop) : loop_(loop) {}

  void Greet(ipc::UniqueFd socket);
  void ReadSecret(uint64_t stranger_id);

  EventLoop& loop_;
  uint16_t port_ = 0;
  std::unique_ptr<Acceptor> acceptor_;
  std::map<uint64_t, Stranger> strangers_;
  uint64_t last_stranger_id_ = 0;

  std::mutex mutex_;
  std::map<Secret, Acceptor::Handler> expected_;  // Guarded by mutex_.
};

}  // namespace npulink::driver::tcp

#endif  // NPULINK_DRIVER_TCP_DATA_PORT_H_
