// The control connection between two daemons, without gRPC.

#ifndef NPULINK_DAEMON_PEER_CONTROL_STREAM_H_
#define NPULINK_DAEMON_PEER_CONTROL_STREAM_H_

#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "config/address.h"
#include "daemon/peer/proof.h"
#include "npulink/v1/peer.pb.h"

namespace npulink::daemon {

// A stream is used on the control loop. Messages arrive in order until the control stream closes.
class ControlStream {
 public:
  // A listener is never called from inside a method of the control stream. It may close and drop
  // the control stream.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void OnMessage(const v1::PeerMessage& message) = 0;
    virtual void OnClosed(const absl::Status& reason) = 0;
  };

  virtual ~ControlStream() = default;

  // It is empty until a message has come, and on a control stream that crosses no network.
  virtual const Proof& proof() const {
    static const Proof none;
    return none;
  }

  virtual void Start(Listener& listener) = 0;
  virtual void Send(v1::PeerMessage message) = 0;
  // Every control stream must be closed. What was not yet sent is lost, and the listener hears no
  // more. The other end learns the reason if it can be told at once.
  virtual void Close(const absl::Status& reason) = 0;
};

using DialPeer =
    absl::AnyInvocable<std::shared_ptr<ControlStream>(const config::HostPort& address)>;

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_PEER_CONTROL_STREAM_H_
