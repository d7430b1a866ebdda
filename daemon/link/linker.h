// Makes links: channels that one end dials by name, each filed under the other end's cluster id.

#ifndef NPULINK_DAEMON_LINK_LINKER_H_
#define NPULINK_DAEMON_LINK_LINKER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "absl/types/span.h"
#include "daemon/channel/channel_table.h"
#include "daemon/endpoint/name_table.h"
#include "daemon/link/batch.h"
#include "daemon/peer/peer_table.h"

namespace npulink::daemon {

// Lives on the control loop.
class Linker : public Peer::Observer {
 public:
  Linker(driver::Executor& control, PeerTable& peers, ChannelTable& channels,
         const NameTable& names);

  void Link(Endpoint& endpoint, absl::Span<const LinkTarget> targets,
            std::chrono::milliseconds timeout, Batch::Done done);

 private:
  struct Attempt {
    std::shared_ptr<Batch> batch;
    size_t index = 0;
    std::string name;
    bool replacing = false;
  };

  absl::StatusOr<uint64_t> Begin(Endpoint& endpoint, Attempt attempt);
  void Settle(uint64_t channel, const absl::Status& result);

  void OnPeerMessage(Peer& peer, const v1::PeerMessage& message) override;
  void OnDial(Peer& peer, const v1::Dial& dial);
  void OnAccept(Peer& peer, const v1::Accept& accept);
  void OnRefuse(Peer& peer, const v1::Refuse& refuse);

  driver::Executor& control_;
  PeerTable& peers_;
  ChannelTable& channels_;
  const NameTable& names_;
  // By the id of the connecting channel.
  std::map<uint64_t, Attempt> attempts_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_LINK_LINKER_H_
