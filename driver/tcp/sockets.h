// TCP sockets, by numeric address.

#ifndef NPULINK_DRIVER_TCP_SOCKETS_H_
#define NPULINK_DRIVER_TCP_SOCKETS_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "proto/base/unique_fd.h"

namespace npulink::driver::tcp {

// A non-blocking socket that listens on the first of the ports that is free.
absl::StatusOr<base::UniqueFd> ListenOnAny(const std::string& ip, absl::Span<const uint16_t> ports);

// A non-blocking socket whose connection is under way.
absl::StatusOr<base::UniqueFd> Dial(const std::string& ip, uint16_t port,
                                    const std::string& from_ip = "");

// The addresses of a connection's two ends. They are empty if it has broken.
std::string LocalIpOf(int socket);
std::string RemoteIpOf(int socket);

}  // namespace npulink::driver::tcp

#endif  // NPULINK_DRIVER_TCP_SOCKETS_H_
