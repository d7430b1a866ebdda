// A session's keyed channels: their ids, and the calls that open, ask about and close them.
// Any thread may call it.

#ifndef NPULINK_CLIENT_CORE_SESSION_CHANNELS_H_
#define NPULINK_CLIENT_CORE_SESSION_CHANNELS_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "client/core/session/session_connection.h"
#include "npulink/channel.h"
#include "proto/base/mutex.h"

namespace npulink::internal {

class Channels {
 public:
  explicit Channels(const SessionConnection& connection);

  absl::StatusOr<std::vector<ChannelId>> Open(uint32_t endpoint,
                                              absl::Span<const ChannelOptions> options,
                                              std::chrono::milliseconds timeout);
  absl::Status Close(absl::Span<const ChannelId> channels);
  absl::StatusOr<std::vector<ChannelStatus>> Await(absl::Span<const ChannelId> channels,
                                                   std::chrono::milliseconds patience) const;
  // The daemon has closed the endpoint, and its channels with it.
  void Forget(uint32_t endpoint);
  std::map<uint32_t, std::vector<ChannelId>> ByEndpoint();

 private:
  // An id is its slot's index, below a generation. See daemon/channel/handles.h.
  struct Slot {
    uint32_t generation = 0;
    // This is 0 while the slot is free.
    uint32_t endpoint = 0;
  };

  std::vector<ChannelId> Reserve(uint32_t endpoint, size_t count);
  // A slot is not reusable if the next daemon may be being told of it just now.
  void Recycle(absl::Span<const ChannelId> channels, bool reusable = true);

  const SessionConnection& connection_;
  // Random, so that another process's ids do not fit this one's.
  const uint32_t first_generation_;

  base::Mutex mutex_;
  std::vector<Slot> slots_ ABSL_GUARDED_BY(mutex_);
  std::vector<uint32_t> free_slots_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_SESSION_CHANNELS_H_
