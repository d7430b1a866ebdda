// The daemon's two Unix sockets, and the parcels of descriptors that the second one takes.
//
// A client sends a parcel, then names it in a gRPC call. Its first parcel holds the ring memory, a
// doorbell (an eventfd) and, if it can have one, its own pidfd, under its session token. Each later
// one holds a segment's memfd, under the segment's id. The daemon never writes to this socket, so
// either side learns of the other's end by its closing.

#ifndef NPULINK_PROTO_IPC_DESCRIPTORS_H_
#define NPULINK_PROTO_IPC_DESCRIPTORS_H_

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "proto/base/unique_fd.h"

namespace npulink::ipc {

inline constexpr char kDefaultSocketPath[] = "/run/npulink/npulink.sock";

// `given`, else $NPULINK_SOCKET, else the default.
std::string ControlSocketPath(const std::string& given);
std::string DescriptorSocketPath(const std::string& control_socket);

// Both give a non-blocking socket of `type`. Errors carry the code and text of errno.
absl::StatusOr<base::UniqueFd> ConnectUnix(const std::string& path, int type);
// Only this user and `group`, by default its own, may connect.
absl::StatusOr<base::UniqueFd> ListenUnix(const std::string& path, int type,
                                          std::optional<gid_t> group = std::nullopt);

inline constexpr size_t kMaxParcelDescriptors = 3;

struct Parcel {
  uint64_t label = 0;
  std::vector<base::UniqueFd> descriptors;
  // This is false if the receiver had no room for all the descriptors, or the label is malformed.
  bool whole = true;
};

absl::Status SendParcel(int socket, uint64_t label, absl::Span<const int> descriptors);

// The result is empty if none is waiting; an error if the sender has gone or sent something else.
// It closes no descriptor. Without `has_room` the kernel drops them all.
absl::StatusOr<std::optional<Parcel>> ReceiveParcel(int socket, bool has_room);

// A client without a pidfd shows that it lives by a POSIX lock on its ring's memfd. No child
// inherits such a lock, and it needs no shared pid namespace.
absl::Status LockWhileAlive(int memfd);
bool IsLocked(int memfd);

}  // namespace npulink::ipc

#endif  // NPULINK_PROTO_IPC_DESCRIPTORS_H_
