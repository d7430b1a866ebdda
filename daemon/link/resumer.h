// Brings suspended links back: after the network has, or either daemon.
//
// A link resumes only if both ends still have it, between the same incarnations of the same
// endpoints. The end whose incarnation sorts first leads: it asks, and the other joins it. The
// other only inquires, which tells it if the leader has gone, and prompts a leader that cannot
// dial.

#ifndef NPULINK_DAEMON_LINK_RESUMER_H_
#define NPULINK_DAEMON_LINK_RESUMER_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>

#include "absl/functional/any_invocable.h"
#include "daemon/channel/channel_table.h"
#include "daemon/peer/peer_table.h"
#include "proto/ipc/link_record.h"

namespace npulink::daemon {

// The object lives on the control loop.
class Resumer : public Peer::Observer {
 public:
  // This says whether a session of that incarnation may yet bring its links back to this daemon.
  using IsAwaited = absl::AnyInvocable<bool(uint64_t incarnation) const>;

  Resumer(driver::Executor& control, PeerTable& peers, ChannelTable& channels,
          IsAwaited is_awaited);

  // Makes a suspended link of a record in the endpoint's journal. False if that is not valid.
  bool Restore(Endpoint& endpoint, uint32_t slot, const ipc::LinkRecord& record);
  // Faults the suspended links with a node.
  void GiveUp(int node_id, const absl::Status& reason);

 private:
  // The incarnation and the id of this end's endpoint, and of the other's.
  using Ends = std::tuple<uint64_t, uint32_t, uint64_t, uint32_t>;

  // The daemon of the other end.
  struct Place {
    static Place Of(const Peer& peer);
    auto operator<=>(const Place&) const = default;

    bool local = false;
    int node_id = -1;
    // This is empty if it takes no calls.
    std::string address;
  };

  struct Link {
    Place place;
    std::optional<uint32_t> slot;
    // Of a leader: whether it waits for the answer of the channel's peer.
    bool asking = false;
  };

  struct Outage {
    std::set<uint64_t> channels;
    driver::Clock::time_point since;
    driver::Timer retry;
  };

  static Ends EndsOf(const Channel& channel);
  static bool Leads(const Channel& channel);

  void OnChange(const Channel& channel);
  void Remember(const Channel& channel);
  void Forget(const Channel& channel);
  void JoinOutage(uint64_t channel, const Place& place);
  void LeaveOutage(uint64_t channel, const Place& place);
  void Retry(const Place& place);
  void Ask(Channel& channel, Peer& peer);
  void GiveUpAsking(Channel& channel);

  void OnPeerMet(Peer& peer) override;
  void OnPeerMessage(Peer& peer, const v1::PeerMessage& message) override;
  void OnPeerLost(Peer& peer, const absl::Status& reason) override;
  // Gives this end, if it has joined.
  absl::StatusOr<Channel*> OnResume(Peer& peer, const v1::Resume& resume);
  void OnResumed(Peer& peer, const v1::Resumed& resumed);

  driver::Executor& control_;
  PeerTable& peers_;
  ChannelTable& channels_;
  const IsAwaited is_awaited_;
  // These are the links that are ready or suspended, by channel.
  std::map<uint64_t, Link> links_;
  std::map<Ends, uint64_t> by_ends_;
  std::map<Place, Outage> outages_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_LINK_RESUMER_H_
