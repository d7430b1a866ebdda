// One call on the local socket, from its arrival to its end.

#ifndef NPULINK_DAEMON_RPC_LOCAL_CALLS_H_
#define NPULINK_DAEMON_RPC_LOCAL_CALLS_H_

#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/async_stream.h>
#include <grpcpp/support/async_unary_call.h>

#include "daemon/rpc/client_connections.h"
#include "daemon/rpc/grpc_support.h"
#include "daemon/rpc/methods.h"
#include "driver/executor.h"

namespace npulink::daemon {

// An honest client queues further ones.
inline constexpr int kMaxCallsPerConnection = 1024;

// Where the calls of one method come from and go to.
struct MethodRoute {
  AsyncService& service;
  const google::protobuf::MethodDescriptor& method;
  grpc::ServerCompletionQueue& queue;
  driver::Executor& control;
  Methods& methods;
  ClientConnections& connections;
};

// Serves the method until the server shuts down.
void ServeMethod(const MethodRoute& route, Queue::Lease lease);

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_RPC_LOCAL_CALLS_H_
