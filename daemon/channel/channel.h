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
  enum class Kind : uint8_t {
    // Tasks cannot name it: a link that is being made, or the calling half of a link to oneself.
    kUnfiled,
    kLink,
    kKeyed,
  };

  struct Remote {
    bool Is(const v1::Party& party) const {
      return incarnation == party.incarnation() && endpoint == party.endpoint();
    }

    // The other daemon's id for its end.
    uint64_t channel = 0;
    uint64_t incarnation = 0;
    uint32_t endpoint = 0;
    int device = 0;
  };

  bool ready() const { return state == ChannelState::kReady; }

  uint64_t id = 0;
  Endpoint* endpoint = nullptr;
  // Tasks name the channel by this, unless it is unfiled. No other channel of its session ever has
  // the same.
  uint64_t handle = 0;
  // In a link, this is the other end's id.
  uint64_t cluster_id = 0;
  Kind kind = Kind::kUnfiled;
  // This says whether this end asked for it.
  bool client = false;
  ChannelState state = ChannelState::kConnecting;
  config::Route route = config::Route::kLocal;
  // This says why it is not ready.
  absl::Status reason;
  // This is null while a keyed channel waits to be called, or to call again, and in a link that an
  // earlier daemon had, until it asks to resume.
  std::shared_ptr<Peer> peer;
  // Outlives the channel's use only while transfers are still letting go of it.
  std::weak_ptr<ChannelAccess> access;
  Remote remote;
  // In a link, this is the other end's name. Of a keyed channel, its key.
  std::string name;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_CHANNEL_CHANNEL_H_
