// One control connection between two daemons. On the network it is gRPC over TLS.

#ifndef NPULINK_DAEMON_SECURITY_TUNNEL_H_
#define NPULINK_DAEMON_SECURITY_TUNNEL_H_

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>

#include "daemon/security/relay.h"
#include "daemon/security/tls.h"

namespace npulink::daemon {

class Tunnel final : public Relay {
 public:
  // Without `from` the kernel chooses the source address.
  static std::unique_ptr<Tunnel> Dial(driver::EventLoop& loop, const config::HostPort& to,
                                      const std::optional<config::IpAddress>& from,
                                      std::shared_ptr<const Tls> tls, Events events);
  // Fails once the caller has sent more than `allowance` bytes.
  static std::unique_ptr<Tunnel> Answer(driver::EventLoop& loop, base::UniqueFd socket,
                                        std::shared_ptr<const Tls> tls, uint64_t allowance,
                                        Events events);
  ~Tunnel() override { Detach(); }

  void LiftAllowance() { allowance_ = std::numeric_limits<uint64_t>::max(); }
  // It is empty until the tunnel is open.
  const Proof& proof() const { return proof_; }

 private:
  Tunnel(driver::EventLoop& loop, std::shared_ptr<const Tls> tls, Events events)
      : Relay(loop, std::move(events)), tls_(std::move(tls)) {}

  void Begin(absl::StatusOr<base::UniqueFd> socket);
  absl::StatusOr<bool> ShakeHands() override;
  Progress Receive(absl::Span<char> room) override;
  Progress Send(absl::string_view bytes) override;
  Progress OfTls(int result);

  const std::shared_ptr<const Tls> tls_;
  // It is empty at the end that answers.
  std::optional<config::IpAddress> callee_;
  uint64_t allowance_ = std::numeric_limits<uint64_t>::max();
  uint64_t received_ = 0;

  base::UniqueFd socket_;
  std::unique_ptr<TlsSession> session_;
  Proof proof_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_SECURITY_TUNNEL_H_
