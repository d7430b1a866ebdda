// Every channel end of this daemon. Each change of state passes through one function here, which
// also grants and revokes what the data plane may do.

#ifndef NPULINK_DAEMON_CHANNEL_CHANNEL_TABLE_H_
#define NPULINK_DAEMON_CHANNEL_CHANNEL_TABLE_H_

#include <cstdint>
#include <map>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/functional/function_ref.h"
#include "daemon/channel/channel.h"

namespace npulink::daemon {

// Lives on the control loop.
class ChannelTable : public Peer::Observer {
 public:
  // A faulted link stays as a record, so that its survivor can unlink it, for this long.
  static constexpr std::chrono::minutes kFaultedLinkLife{10};

  // Told of each new state. It must not change channels.
  using Watcher = absl::AnyInvocable<void(const Channel&)>;

  explicit ChannelTable(driver::Executor& control) : control_(control) {}

  void Watch(Watcher watcher) { watchers_.push_back(std::move(watcher)); }

  // A connecting end. The other end's transfers are served from now on, since they may overtake
  // the word that it is there.
  Channel& Create(Endpoint& endpoint, std::shared_ptr<Peer> peer, bool client);
  // Lets the endpoint's tasks name the channel. The number must be free.
  void File(Channel& channel, uint64_t number);
  void Join(Channel& channel, uint64_t remote_channel, const v1::Party& party);

  // Cancels its transfers. An end that is not filed is closed too, since nobody could ask for it.
  void Fail(Channel& channel, const absl::Status& reason);
  // Cancels its transfers and destroys it. The other end becomes faulted with `notice`, or goes
  // without a trace if that is success. The fence is held until the transfers have let go.
  void Close(Channel& channel, const absl::Status& notice, const Fence& fence = nullptr);
  void CloseAll(Endpoint& endpoint, const absl::Status& notice, const Fence& fence = nullptr);

  Channel* Find(uint64_t id);
  // Null unless the channel is with that peer.
  Channel* Find(uint64_t id, const Peer& peer);
  void ForEach(absl::FunctionRef<void(const Channel&)> visit) const;
  // Channels that were routed over RoCE and got TCP.
  uint32_t fallbacks() const { return fallbacks_; }

  static void SendClose(Peer& peer, uint64_t remote_channel, const absl::Status& notice);

 private:
  void OnPeerMessage(Peer& peer, const v1::PeerMessage& message) override;
  void OnPeerLost(Peer& peer, const absl::Status& reason) override;

  void Apply(Channel& channel, ChannelEvent event, const absl::Status& reason,
             const Fence& fence = nullptr);
  void Destroy(Channel& channel);

  driver::Executor& control_;
  absl::node_hash_map<uint64_t, Channel> channels_;
  uint64_t last_id_ = 0;
  std::map<uint64_t, driver::Timer> expiries_;
  std::vector<Watcher> watchers_;
  uint32_t fallbacks_ = 0;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_CHANNEL_CHANNEL_TABLE_H_
