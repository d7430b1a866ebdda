#include "daemon/channel/state.h"
#include "tests/support/testing.h"

namespace npulink::daemon {
namespace {

TEST_CASE("A channel moves between its states as the manual's table says") {
  using enum ChannelState;
  const auto [from, joined, peer_lost, failed] =
      GENERATE(table<ChannelState, ChannelState, ChannelState, ChannelState>({
          {kConnecting, kReady, kFaulted, kFaulted},
          {kReady, kReady, kSuspended, kFaulted},
          {kSuspended, kReady, kSuspended, kFaulted},
          {kFaulted, kFaulted, kFaulted, kFaulted},
          {kClosed, kClosed, kClosed, kClosed},
      }));
  CAPTURE(from);
  CHECK(Next(from, ChannelEvent::kJoined) == joined);
  CHECK(Next(from, ChannelEvent::kPeerLost) == peer_lost);
  CHECK(Next(from, ChannelEvent::kFailed) == failed);
  CHECK(Next(from, ChannelEvent::kClosed) == kClosed);
}

}  // namespace
}  // namespace npulink::daemon
