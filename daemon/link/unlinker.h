// Ends links. Both kinds first let the caller's running transfers finish. A normal unlink then asks
// the other end to go, and a forced one only tells it.

#ifndef NPULINK_DAEMON_LINK_UNLINKER_H_
#define NPULINK_DAEMON_LINK_UNLINKER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "daemon/channel/channel_table.h"
#include "daemon/endpoint/name_table.h"
#include "daemon/link/batch.h"
#include "daemon/peer/peer_table.h"

namespace npulink::daemon {

// The object lives on the control loop.
class Unlinker : public Peer::Observer {
 public:
  Unlinker(driver::Executor& control, PeerTable& peers, ChannelTable& channels,
           const NameTable& names)
      : control_(control), peers_(peers), channels_(channels), names_(names) {}

  void Unlink(Endpoint& endpoint, absl::Span<const LinkTarget> targets, bool force,
              std::chrono::milliseconds timeout, Batch::Done done);

 private:
  struct PendingUnlink {
    std::shared_ptr<Batch> batch;
    size_t index = 0;
    // This is 0 if this end has no such link.
    uint64_t channel = 0;
    std::weak_ptr<ChannelAccess> access;
    // These are earlier links to the cluster, whose transfers may not have let go yet.
    std::vector<std::weak_ptr<ChannelAccess>> closing;
    // Whom to ask, and what. Null if nobody is, or is any longer, to answer.
    std::shared_ptr<Peer> peer;
    v1::Part request;
  };

  absl::Status Address(const Endpoint& endpoint, const LinkTarget& target, PendingUnlink& unlink);
  static absl::Status AddressOtherEnd(const Channel* link, PendingUnlink& unlink);
  void AwaitTransfers(uint64_t id, driver::Clock::time_point deadline);
  void Ask(uint64_t id);
  void Remove(uint64_t id);
  void Expire(uint64_t id, std::chrono::milliseconds timeout);
  void Refused(uint64_t id, absl::string_view cause);
  void Settle(uint64_t id, absl::Status result);

  void OnPeerMessage(Peer& peer, const v1::PeerMessage& message) override;
  void OnPeerLost(Peer& peer, const absl::Status& reason) override;
  void OnPart(Peer& peer, const v1::Part& part);

  driver::Executor& control_;
  PeerTable& peers_;
  ChannelTable& channels_;
  const NameTable& names_;
  std::map<uint64_t, PendingUnlink> unlinks_;
  uint64_t last_id_ = 0;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_LINK_UNLINKER_H_
