// Joins the ends that were opened under the same key, whichever comes first.
//
// The end that dials sends its key to the other's daemon, which keeps the call until a waiting end
// fits. One daemon thus makes each match, so the two cannot disagree about it.

#ifndef NPULINK_DAEMON_CHANNEL_RENDEZVOUS_H_
#define NPULINK_DAEMON_CHANNEL_RENDEZVOUS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "daemon/channel/arbiter.h"
#include "daemon/channel/handles.h"
#include "daemon/peer/peer_table.h"
#include "daemon/tenant/tenants.h"
#include "npulink/v1/session.pb.h"

namespace npulink::daemon {

// A call's size is bounded, so that its turn on the control loop is.
absl::Status CheckChannelsOfCall(int count);

// The object lives on the control loop. It must hear of a lost peer before the channel table does.
class Rendezvous : public Peer::Observer {
 public:
  Rendezvous(driver::Executor& control, const Topology& topology, PeerTable& peers,
             ChannelTable& channels, Arbiter& arbiter, Handles& handles, const Tenants& tenants);

  // Opens all or none, and waits for no other end.
  absl::Status Open(Endpoint& endpoint, const v1::OpenChannelsRequest& request);
  // Refuses the calls of other ends, for which no end has been opened here.
  void RefuseWaitingCalls(const absl::Status& reason);

 private:
  // This is what ends that fit each other share: the tenant, whether they are on one node, and the
  // key.
  using Place = std::string;

  // This says where an end's other end is. Ends of one call share it.
  struct Remote {
    // None for this node.
    std::optional<config::IpAddress> ip;
  };
  struct Pending {
    std::shared_ptr<const Remote> remote;
    std::shared_ptr<const ChannelTerms> terms;
    std::shared_ptr<driver::Timer> deadline;
  };
  struct Call {
    Peer* peer = nullptr;
    v1::Meet meet;
    Charge charge;
  };

  absl::StatusOr<std::shared_ptr<const Remote>> Locate(const std::string& remote_ip) const;
  absl::StatusOr<std::vector<Pending>> Check(const Endpoint& endpoint,
                                             const v1::OpenChannelsRequest& request) const;
  void Dial(Channel& channel);
  void Expect(Channel& channel);
  void Answer(Channel& channel, Peer& peer, const v1::Meet& meet);
  // This is for an end that is to hold its other end's cluster id. False if it may. Otherwise
  // `decide` follows, with null in place of the channel if that is no longer connecting.
  using Decide = absl::AnyInvocable<void(Channel*, Peer&, const absl::Status& verdict)>;
  bool Contest(const Channel& channel, Peer& peer, const v1::Party& other, Decide decide);
  void StopWaiting(const Channel& channel, const Pending& pending);
  void Expire(uint64_t first, uint64_t last, std::chrono::milliseconds timeout);
  void Redial();

  void OnChange(const Channel& channel);
  void OnPeerMessage(Peer& peer, const v1::PeerMessage& message) override;
  void OnPeerLost(Peer& peer, const absl::Status& reason) override;
  void OnMeet(Peer& peer, const v1::Meet& meet);
  void OnWithdraw(const Peer& peer, const v1::Meet& meet);
  void OnAccept(Channel& channel, const v1::Accept& accept);
  Channel* FindDialling(uint64_t id, const Peer& peer);

  driver::Executor& control_;
  const Topology& topology_;
  PeerTable& peers_;
  ChannelTable& channels_;
  Arbiter& arbiter_;
  Handles& handles_;
  const Tenants& tenants_;
  // Counts each tenant's waiting calls apart from its ends, which are to answer them.
  Tenants callers_{Tenancy()};
  // The connecting ends, by id.
  std::map<uint64_t, Pending> pending_;
  // Both are in the order in which the ends came.
  std::set<std::pair<Place, uint64_t>> waiting_;
  std::multimap<Place, Call> calls_;
  std::optional<driver::Timer> redial_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_CHANNEL_RENDEZVOUS_H_
