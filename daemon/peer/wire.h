// The control connection between two daemons, without gRPC.

#ifndef NPULINK_DAEMON_PEER_WIRE_H_
#define NPULINK_DAEMON_PEER_WIRE_H_

#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "config/address.h"
#include "daemon/trust/proof.h"
#include "npulink/v1/peer.pb.h"

namespace npulink::daemon {

// Used on the control loop. Messages arrive in order until the wire closes.
class Wire {
 public:
  // Never called from inside a method of the wire. It may close and drop the wire.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void OnMessage(const v1::PeerMessage& message) = 0;
    virtual void OnClosed(const absl::Status& reason) = 0;
  };

  virtual ~Wire() = default;

  // It is empty until a message has come, and on a wire that crosses no network.
  virtual const Proof& proof() const {
    static const Proof none;
    return none;
  }

  virtual void Start(Listener& listener) = 0;
  virtual void Send(v1::PeerMessage message) = 0;
  // Every wire must be closed. What was not yet sent is lost, and the listener hears no more. The
  // other end learns the reason if it can be told at once.
  virtual void Close(const absl::Status& reason) = 0;
};

using DialWire = absl::AnyInvocable<std::shared_ptr<Wire>(const config::HostPort& address)>;

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_PEER_WIRE_H_
