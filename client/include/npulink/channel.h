// Channels that both ends open under the same key, in either order. Endpoint opens and closes them.

#ifndef NPULINK_CHANNEL_H_
#define NPULINK_CHANNEL_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace npulink {

// An id is never 0, and never that of an earlier channel of the session. A link has one too, which
// only transfers, claims and Unlink take.
enum class ChannelId : uint64_t {};
enum class RegionId : uint64_t {};

// One call takes at most this many.
inline constexpr size_t kMaxChannels = size_t{1} << 20;

struct ChannelOptions {
  // A key has at most 512 printable ASCII characters. Ends of one user with equal keys pair in the
  // order in which they came.
  std::string key;
  // An address of the other end's node; empty for this node. Of several with commas between them,
  // the first that the cluster description lists is used.
  std::string remote_ip;
  // Exactly one of the two ends says true.
  bool dials = false;
  // This says how many signals each end has. The ends must agree.
  uint32_t signals = 0;
  // These are all of the endpoint's memory that transfers on the channel may touch. Unless it is
  // given, they may touch any, also what is registered later.
  std::optional<std::vector<RegionId>> regions;
  // The program knows the other end by its cluster id, as it does a link's. The channel then fails
  // if a ready link, or another such channel, leads to another endpoint with that id.
  bool holds_cluster_id = false;
};

// The last two are final.
enum class ChannelStatus : uint8_t {
  kReady = 0,
  kConnecting = 1,
  // The ends disagreed; or the other one, its daemon or the network has gone.
  kFailed = 2,
  // The other end did not come.
  kTimedOut = 3,
};

}  // namespace npulink

#endif  // NPULINK_CHANNEL_H_
