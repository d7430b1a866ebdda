// Carries one control connection between the network and gRPC, through TLS if that is on.
//
// gRPC 1.51 cannot choose a source address, bound or close single connections, put TLS on a socket
// that it is given, or say why a handshake failed. So it gets one end of a socket pair instead. On
// the network this is still plain gRPC, or gRPC over TLS.

#ifndef NPULINK_DAEMON_TRUST_TUNNEL_H_
#define NPULINK_DAEMON_TRUST_TUNNEL_H_

#include <array>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "daemon/trust/tls.h"
#include "driver/event_loop.h"

namespace npulink::daemon {

// Lives on the loop's thread.
class Tunnel {
 public:
  // Each runs at most once, and never inside a method of the tunnel.
  struct Events {
    // The handshake, if any, is over. It must not destroy the tunnel.
    absl::AnyInvocable<void(ipc::UniqueFd for_grpc)> opened;
    // OK if either side simply hung up. It may destroy the tunnel.
    absl::AnyInvocable<void(const absl::Status& failure)> ended;
  };

  // Without `tls` it speaks in the clear. Without `from` the kernel chooses the source address.
  static std::unique_ptr<Tunnel> Dial(driver::EventLoop& loop, const config::HostPort& to,
                                      const std::optional<config::IpAddress>& from,
                                      std::shared_ptr<const Tls> tls, Events events);
  // Opens for a caller without TLS even if there is `tls`, so that it can be told what it lacks.
  // Fails once the caller has sent more than `allowance` bytes.
  static std::unique_ptr<Tunnel> Answer(driver::EventLoop& loop, ipc::UniqueFd socket,
                                        std::shared_ptr<const Tls> tls, uint64_t allowance,
                                        Events events);
  // Sends what gRPC has left, if that takes no waiting.
  ~Tunnel();

  void LiftAllowance() { allowance_ = std::numeric_limits<uint64_t>::max(); }
  // For an open tunnel: the addresses in the other end's certificate, if it showed one.
  std::optional<std::vector<config::IpAddress>> certified() const;

 private:
  enum class State : uint8_t { kConnecting, kListening, kShakingHands, kOpen, kEnded };

  // What has been read from one side, and not yet written to the other.
  struct Load {
    std::array<char, 16 << 10> room;
    absl::Span<const char> waiting;
  };

  // Bytes moved, or 0 if the socket is not ready. kCancelled if the other side has hung up.
  using Progress = absl::StatusOr<size_t>;

  Tunnel(driver::EventLoop& loop, std::shared_ptr<const Tls> tls, Events events)
      : loop_(loop), tls_(std::move(tls)), events_(std::move(events)) {}

  void Begin(absl::StatusOr<ipc::UniqueFd> socket);
  absl::StatusOr<driver::EventLoop::Watch> Watch(const ipc::UniqueFd& socket);
  void OnReady();
  absl::Status Step();
  absl::Status FinishConnecting();
  absl::Status HearFirstByte();
  absl::Status ShakeHands();
  absl::Status Open();
  Progress CarryIn();
  Progress CarryOut();
  Progress OfTls(int result);
  void End(const absl::Status& reason);

  driver::EventLoop& loop_;
  const std::shared_ptr<const Tls> tls_;
  Events events_;
  State state_ = State::kListening;
  config::IpAddress callee_;
  uint64_t allowance_ = std::numeric_limits<uint64_t>::max();
  uint64_t received_ = 0;

  ipc::UniqueFd network_;
  ipc::UniqueFd grpc_;
  TlsSession session_;
  driver::EventLoop::Watch network_watch_;
  driver::EventLoop::Watch grpc_watch_;
  driver::Timer next_turn_;
  Load inward_{};
  Load outward_{};
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TRUST_TUNNEL_H_
