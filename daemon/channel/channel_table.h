// Every channel end of this daemon. Each change of state passes through one function here, which
// also grants and revokes what the data plane may do.

#ifndef NPULINK_DAEMON_CHANNEL_CHANNEL_TABLE_H_
#define NPULINK_DAEMON_CHANNEL_CHANNEL_TABLE_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/functional/function_ref.h"
#include "daemon/channel/channel.h"

namespace npulink::daemon {

// The object lives on the control loop.
class ChannelTable : public Peer::Observer {
 public:
  // A faulted link stays as a record, so that its survivor can unlink it, for this long. It goes
  // sooner if its endpoint gets a new link to the same name, or to the same device of the same
  // node.
  static constexpr std::chrono::minutes kFaultedLinkLife{10};

  struct OtherEnd {
    uint64_t channel;
    const v1::Party& party;
    config::Route route;
  };
  struct Traffic {
    uint64_t received = 0;
    uint64_t sent = 0;
  };

  // Told of each new state, the first too. It must not change channels.
  using Watcher = absl::AnyInvocable<void(const Channel&)>;

  // `seed` keeps the handles of its links apart from those that earlier daemons gave.
  ChannelTable(driver::Executor& control, uint64_t seed) : control_(control), seed_(seed) {}

  void Watch(Watcher watcher) { watchers_.push_back(std::move(watcher)); }

  // Both make a connecting end. The caller has checked that its tenant has room for it.
  Channel& CreateLink(Endpoint& endpoint, std::shared_ptr<Peer> peer, bool client);
  Channel& CreateKeyed(Endpoint& endpoint, bool client, uint64_t handle, std::string key);
  // This makes a link that an earlier daemon had. It is filed, and has no peer.
  Channel& CreateSuspendedLink(Endpoint& endpoint, uint64_t cluster_id, uint64_t handle,
                               bool client, Channel::Remote remote, std::string name);
  // The peer's transfers are served from then on, since they may overtake the word that the other
  // end is there.
  void Attach(Channel& channel, std::shared_ptr<Peer> peer,
              std::shared_ptr<const ChannelTerms> terms);
  // Undoes that, for an end that goes on connecting.
  void Detach(Channel& channel, const absl::Status& reason);
  // The same for one that stays suspended.
  void Withdraw(const Channel& channel) { Revoke(channel, channel.reason, nullptr); }
  // Lets the endpoint's tasks name the link, which replaces any other to that cluster. If that one
  // still led to the same party, this one takes over its handle.
  void File(Channel& channel, const v1::Party& other);
  // Both make it ready. The second is for the end that was called, and answers the call.
  void Join(Channel& channel, const OtherEnd& other);
  void Accept(Channel& channel, const OtherEnd& other);
  // The other end, from the answer to this end's call. If the cluster description allows no such
  // channel, both ends are given up, and there is none.
  std::optional<OtherEnd> Review(Channel& channel, const v1::Accept& accept);

  // Cancels its transfers. An end that is not filed is closed too, since nobody could ask for it.
  void Fail(Channel& channel, const absl::Status& reason);
  // Cancels its transfers and destroys it. The other end becomes faulted with `notice`, or goes
  // without a trace if that is success. The fence is held until the transfers have let go.
  void Close(Channel& channel, const absl::Status& notice, const Fence& fence = nullptr);
  // Closes the endpoint's channels for good. If there are many, it goes on in later turns of the
  // loop.
  void CloseAll(std::shared_ptr<Endpoint> endpoint, const absl::Status& notice,
                const Fence& fence = nullptr);

  Channel* Find(uint64_t id);
  // The result is null unless the channel is with that peer.
  Channel* Find(uint64_t id, const Peer& peer);
  void ForEach(absl::FunctionRef<void(const Channel&)> visit) const;
  Traffic TrafficOf(const Channel& channel) const;
  // Channels that were routed over RoCE and got TCP.
  uint32_t fallbacks() const { return fallbacks_; }

  static void SendClose(Peer& peer, uint64_t remote_channel, const absl::Status& notice);

 private:
  struct Faulted {
    driver::Timer expiry;
    // A successor of the other end would be at one of these.
    std::vector<std::string> places;
  };

  void OnPeerMessage(Peer& peer, const v1::PeerMessage& message) override;
  void OnPeerLost(Peer& peer, const absl::Status& reason) override;

  Channel& Create(Channel channel);
  // The ids are those of keyed channels that are yet to fail, with the first of them last.
  void FailInTurns(std::vector<uint64_t> ids, const absl::Status& reason);
  static void FileAs(Channel& channel, uint64_t cluster_id, uint64_t handle);
  void Revoke(const Channel& channel, const absl::Status& refusal, const Fence& fence);
  void Apply(Channel& channel, ChannelEvent event, const absl::Status& reason,
             const Fence& fence = nullptr);
  void Destroy(Channel& channel);
  void CloseReplaced(const Channel& link, const v1::Party& other);

  driver::Executor& control_;
  const uint64_t seed_;
  absl::node_hash_map<uint64_t, Channel> channels_;
  uint64_t last_id_ = 0;
  std::map<uint64_t, Faulted> faulted_;
  // These are the faulted links, by their endpoint and each of their places.
  std::set<std::tuple<const Endpoint*, std::string, uint64_t>> faulted_at_;
  // This is the traffic of the channels that have carried bytes and are no longer usable.
  std::map<uint64_t, Traffic> past_traffic_;
  std::vector<Watcher> watchers_;
  uint32_t fallbacks_ = 0;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_CHANNEL_CHANNEL_TABLE_H_
