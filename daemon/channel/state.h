// The life of one end of a channel.

#ifndef NPULINK_DAEMON_CHANNEL_STATE_H_
#define NPULINK_DAEMON_CHANNEL_STATE_H_

#include <array>
#include <cstddef>
#include <cstdint>

namespace npulink::daemon {

enum class ChannelState : uint8_t { kConnecting, kReady, kSuspended, kFaulted, kClosed };

inline constexpr std::array kStateNames = {"connecting", "ready", "suspended", "faulted", "closed"};
inline const char* NameOf(ChannelState state) { return kStateNames[static_cast<size_t>(state)]; }

enum class ChannelEvent : uint8_t {
  // Both ends are known to be there.
  kJoined,
  // The other daemon or the network is lost. The other end may be alive.
  kPeerLost,
  // The other end is dead, has gone, or was never reached.
  kFailed,
  kClosed,
};

constexpr ChannelState Next(ChannelState state, ChannelEvent event) {
  using enum ChannelState;
  if (state == kClosed || event == ChannelEvent::kClosed) return kClosed;
  // Never resumed: a restarted peer has the same cache ids with other contents.
  if (state == kFaulted || event == ChannelEvent::kFailed) return kFaulted;
  if (event == ChannelEvent::kJoined) return kReady;
  return state == kConnecting ? kFaulted : kSuspended;
}

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_CHANNEL_STATE_H_
