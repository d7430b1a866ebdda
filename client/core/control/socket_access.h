// Why the kernel keeps this process from the daemon's socket.

#ifndef NPULINK_CLIENT_CORE_CONTROL_SOCKET_ACCESS_H_
#define NPULINK_CLIENT_CORE_CONTROL_SOCKET_ACCESS_H_

#include <string>

namespace npulink::internal {

// After a connect() that was denied, this says who may use the socket, and how to become one of
// them.
std::string ExplainDeniedSocket(const std::string& path);

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_CONTROL_SOCKET_ACCESS_H_
