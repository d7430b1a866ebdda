// The control port. A caller waits here, within bounds, until it has shown who it is; the rest of
// the daemon hears only of those that are admitted.

#ifndef NPULINK_DAEMON_SECURITY_PEER_LISTENER_H_
#define NPULINK_DAEMON_SECURITY_PEER_LISTENER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "daemon/peer/control_stream.h"
#include "daemon/peer/topology.h"
#include "daemon/security/tls.h"
#include "driver/runtime/acceptor.h"

namespace npulink::daemon {

// This is what decides who another daemon is. Both may change between turns of the control loop.
struct Trust {
  const Topology& topology;
  const std::shared_ptr<const Tls>& tls;
};

// The object lives on the control loop. The control streams that it gave out must be closed before
// it is destroyed.
class PeerListener {
 public:
  struct Events {
    // gRPC is to serve this connection, and pass its calls to OnCall().
    absl::AnyInvocable<void(base::UniqueFd connection)> serve;
    // The control stream must be started or closed at once. Its first message is the greeting.
    absl::AnyInvocable<void(std::shared_ptr<ControlStream> stream)> admitted;
    // This is for a caller that only asks whether this daemon has an end of another connection.
    absl::AnyInvocable<bool(const std::string& binding)> has_connection;
  };

  static absl::StatusOr<std::unique_ptr<PeerListener>> Open(driver::EventLoop& loop,
                                                            const config::HostPort& address,
                                                            Trust trust, Events events);
  ~PeerListener();

  // `connection` is the tag that the call has.
  void OnCall(const std::string& connection, std::shared_ptr<ControlStream> call);

 private:
  class Visit;

  PeerListener(driver::EventLoop& loop, Trust trust, Events events);

  void OnConnection(base::UniqueFd socket);
  void MakeRoom();
  void LogRefusal(const config::IpAddress& source, const absl::Status& reason);

  driver::EventLoop& loop_;
  const Trust trust_;
  Events events_;
  std::unique_ptr<driver::Acceptor> acceptor_;
  // The entries go by age.
  std::map<uint64_t, std::shared_ptr<Visit>> visits_;
  std::map<std::string, uint64_t> visits_by_tag_;
  uint64_t last_visit_ = 0;

  driver::Clock::time_point log_period_end_;
  int logged_in_period_ = 0;
  uint64_t unlogged_ = 0;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_SECURITY_PEER_LISTENER_H_
