// The daemons that this one is in touch with. It dials one only when a client asks for it.

#ifndef NPULINK_DAEMON_PEER_PEER_TABLE_H_
#define NPULINK_DAEMON_PEER_PEER_TABLE_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "daemon/peer/peer.h"

namespace npulink::daemon {

// The object lives on the control loop.
class PeerTable : private Peer::Observer {
 public:
  // A loss is forgotten so long after the last failure. Suspended links keep trying, and failing.
  static constexpr std::chrono::minutes kLossLife{10};

  struct Loss {
    std::string address;
    int node_id = -1;
    driver::Clock::time_point since;
    // These two are of the latest failure.
    driver::Clock::time_point latest;
    absl::Status reason;
    // The peer had these when it was lost.
    std::vector<TransferStats::RailName> rails;
  };

  PeerTable(driver::Executor& control, DataPlane& data_plane, const Topology& topology,
            bool strict_roce, std::chrono::milliseconds silence_limit, DialPeer dial);

  // Observers hear of every peer, in this order.
  void Subscribe(Peer::Observer& observer) { observers_.push_back(&observer); }

  // The daemon that serves an address. Does not wait for it to answer.
  absl::StatusOr<std::shared_ptr<Peer>> Reach(const config::IpAddress& ip);
  // The same for a node that the cluster description has.
  absl::StatusOr<std::shared_ptr<Peer>> ReachNode(int node_id);
  // Reaches a peer that was known by this node id and address. Null if there is no way to dial it.
  std::shared_ptr<Peer> ReachAgain(int node_id, const std::string& address);
  // Takes a call from another daemon.
  void Accept(std::shared_ptr<ControlStream> stream);
  // Loses the node's daemon if the cluster description no longer has it at its address.
  void LoseIfUnlisted(int node_id);
  // Loses all peers, and takes no more.
  void Close();

  // This says why there may be no new channel with any daemon, this one included.
  absl::Status AdmitChannel() const { return context_.data_plane.drain_state().AdmitChannel(); }

  // Random, and new at each start of the daemon.
  uint64_t boot() const { return context_.boot; }
  const std::shared_ptr<Peer>& self() const { return self_; }
  const std::vector<std::shared_ptr<Peer>>& others() const { return others_; }
  // These are the described nodes that were lost, or could not be reached, and are not back.
  std::vector<Loss> Losses() const;

 private:
  std::shared_ptr<Peer> ReachAt(const config::HostPort& address);
  int NodeIdOf(const Peer& peer) const;
  void NoteLoss(const Peer& peer, const absl::Status& reason);
  void OnPeerMet(Peer& peer) override;
  void OnPeerReady(Peer& peer) override { losses_.erase(peer.address()); }
  void OnPeerMessage(Peer& peer, const v1::PeerMessage& message) override;
  void OnPeerLost(Peer& peer, const absl::Status& reason) override;

  const Peer::Context context_;
  DialPeer dial_;
  std::vector<Peer::Observer*> observers_;
  std::shared_ptr<Peer> self_;
  // Two daemons that dial each other at the same moment are here twice, which does no harm.
  std::vector<std::shared_ptr<Peer>> others_;
  // The entries go by address.
  std::map<std::string, Loss> losses_;
  bool closed_ = false;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_PEER_PEER_TABLE_H_
