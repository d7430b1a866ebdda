// Keeps a control connection from outliving what it was proved with.
//
// When a peer's certificate expires, or its cluster key leaves this node's file, the daemon calls
// it again, and asks on that new connection whether it holds the other end of the old one. So a
// peer that has renewed its credentials keeps its links, and any other is lost.

#ifndef NPULINK_DAEMON_SECURITY_RECHECKER_H_
#define NPULINK_DAEMON_SECURITY_RECHECKER_H_

#include <map>
#include <memory>
#include <string>

#include "daemon/peer/peer_table.h"
#include "daemon/security/peer_listener.h"

namespace npulink::daemon {

// The object lives on the control loop.
class Rechecker : public Peer::Observer {
 public:
  Rechecker(driver::Executor& control, Trust trust, const PeerTable& peers, DialPeer dial);
  ~Rechecker() override;

  // Holds every peer against the credentials as they are now.
  void CheckAll();
  // This says whether this daemon has an end of the connection with that binding.
  bool HasConnection(const std::string& binding) const;

 private:
  class Call;
  struct Standing {
    // The proof comes from the newest connection on which the peer has proved itself.
    Proof proof;
    driver::Timer next_check;
    std::unique_ptr<Call> call;
  };

  void Check(Peer& peer);
  void OnPeerMet(Peer& peer) override;
  void OnPeerMessage(Peer& /*peer*/, const v1::PeerMessage& /*message*/) override {}
  void OnPeerLost(Peer& peer, const absl::Status& reason) override;

  driver::Executor& control_;
  const Trust trust_;
  const PeerTable& peers_;
  DialPeer dial_;
  std::map<Peer*, Standing> standings_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_SECURITY_RECHECKER_H_
