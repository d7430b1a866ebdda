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
#include "driver/runtime/executor.h"
#include "npulink/v1/operator.grpc.pb.h"
#include "npulink/v1/session.grpc.pb.h"
#include "npulink/v1/stream.grpc.pb.h"

namespace npulink::daemon {

// An honest client queues further ones.
inline constexpr int kMaxCallsPerConnection = 1024;

struct LocalServices {
  v1::Sessions::AsyncService sessions;
  v1::Streams::AsyncService streams;
  v1::Operator::AsyncService operators;
};

// This says where calls come from and go to.
struct CallRoute {
  grpc::ServerCompletionQueue& queue;
  driver::Executor& control;
  Methods& methods;
  ClientConnections& connections;
};

// Serves every method until the server shuts down.
void ServeCalls(LocalServices& services, const CallRoute& route, const Queue::Lease& lease);

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_RPC_LOCAL_CALLS_H_
