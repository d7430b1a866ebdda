// One end of a channel, as the control loop sees it. It costs no thread and no descriptor.

#ifndef NPULINK_DAEMON_CHANNEL_CHANNEL_H_
#define NPULINK_DAEMON_CHANNEL_CHANNEL_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "daemon/channel/state.h"
#include "daemon/endpoint/endpoint.h"
#include "daemon/peer/peer.h"

namespace npulink::daemon {

// Only ChannelTable changes it.
struct Channel {
  struct Remote {
    bool Is(const v1::Party& party) const {
      return incarnation == party.incarnation() && endpoint == party.endpoint();
    }

    // The other daemon's id for its end.
    uint64_t channel = 0;
    uint64_t incarnation = 0;
    uint32_t endpoint = 0;
    int device = 0;
    std::string name;
  };

  bool ready() const { return state == ChannelState::kReady; }

  uint64_t id = 0;
  Endpoint* endpoint = nullptr;
  // What it is filed under, if it is: for a link, the other end's cluster id.
  uint64_t number = 0;
  bool filed = false;
  // Whether this end asked for it.
  bool client = false;
  ChannelState state = ChannelState::kConnecting;
  config::Route route = config::Route::kLocal;
  // Why it is not ready.
  absl::Status reason;
  std::shared_ptr<Peer> peer;
  // Outlives the channel's use only while transfers are still letting go of it.
  std::weak_ptr<Conduit> conduit;
  Remote remote;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_CHANNEL_CHANNEL_H_
