// What a daemon writes down of a link, in its client's memory, for the daemon that comes after it.

#ifndef NPULINK_PROTO_IPC_LINK_RECORD_H_
#define NPULINK_PROTO_IPC_LINK_RECORD_H_

#include <array>
#include <cstdint>

namespace npulink::ipc {

// A session's further links work, but do not outlast the daemon.
inline constexpr uint32_t kJournalSlots = 65536;

struct LinkRecord {
  // This is 0 in a free slot. It is written last, so a crash leaves no half of a record.
  uint32_t endpoint;
  uint8_t client;
  // This says whether the other end is on this node.
  uint8_t local;
  uint16_t unused;
  uint64_t remote_cluster_id;
  uint64_t remote_incarnation;
  uint32_t remote_endpoint;
  int32_t remote_node_id;
  // Each ends with a NUL, and may be empty.
  std::array<char, 64> remote_name;
  std::array<char, 64> daemon_address;
  uint64_t handle;
};
static_assert(sizeof(LinkRecord) == 168);

}  // namespace npulink::ipc

#endif  // NPULINK_PROTO_IPC_LINK_RECORD_H_
