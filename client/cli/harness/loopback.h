#ifndef NPULINK_CLIENT_CLI_HARNESS_LOOPBACK_H_
#define NPULINK_CLIENT_CLI_HARNESS_LOOPBACK_H_

#include <netinet/in.h>

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "proto/base/unique_fd.h"

namespace npulink::harness {

// Node 0 is 127.0.0.1, node 1 is 127.0.0.2, and so on.
std::string NodeIp(int node);

// A blocking TCP socket, bound to a free port. Until it listens, a server that sets SO_REUSEADDR
// can take the port, which the kernel gives to nobody else.
struct BoundSocket {
  static absl::StatusOr<BoundSocket> On(const std::string& ipv4);

  uint16_t port() const { return ntohs(address.sin_port); }

  base::UniqueFd fd;
  sockaddr_in address{};
};

}  // namespace npulink::harness

#endif  // NPULINK_CLIENT_CLI_HARNESS_LOOPBACK_H_
