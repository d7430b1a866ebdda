// Tells a restarted daemon all that a session has, from the session's own records.

#ifndef NPULINK_CLIENT_CORE_SESSION_REPLAY_H_
#define NPULINK_CLIENT_CORE_SESSION_REPLAY_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/core/memory/heap.h"
#include "client/core/memory/region_table.h"
#include "client/core/session/labels.h"
#include "client/core/session/session_connection.h"
#include "client/core/stream/stream_table.h"
#include "npulink/endpoint.h"
#include "npulink/stream.h"

namespace npulink::v1 {
class RegisterRequest;
class Region;
class CacheId;
class Segment;
}  // namespace npulink::v1

namespace npulink::internal {

struct SessionRecord : MemoryRecord {
  std::map<uint32_t, EndpointOptions> endpoints;
  std::vector<Registration> registrations;
  // The streams are in the order of their ids.
  std::vector<StreamSettings> streams;
  // The entries go by endpoint. They have all failed with the daemon.
  std::map<uint32_t, std::vector<ChannelId>> channels;
  const Labels::Values* labels = nullptr;
};

// By endpoint, why it is without its name.
using LostNames = std::map<uint32_t, std::string>;

// Peers reach the session only after the last call, which brings back its names and links.
absl::StatusOr<LostNames> Replay(const SessionRecord& record, const SessionConnection& connection,
                                 const DaemonConnection& daemon);

// The same messages serve when the objects are first made.
void Describe(const Region& region, uint32_t endpoint, v1::Region& out);
void Describe(const Registration::Key& key, v1::CacheId& out);
void Describe(const Registration& registration, v1::RegisterRequest& out);
void Describe(uint64_t segment, const driver::SharedMemory& memory, v1::Segment& out);

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_SESSION_REPLAY_H_
