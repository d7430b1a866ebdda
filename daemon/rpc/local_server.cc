#include <grpc/grpc.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include <climits>

#include "daemon/rpc/local_calls.h"
#include "daemon/rpc/server.h"

namespace npulink::daemon {
namespace {

constexpr int kMaxRequestBytes = 256 << 20;
static_assert(kMaxOpenCallBytes > 2 * uint64_t{kMaxRequestBytes},
              "A request counts twice: as it was sent, and as it was parsed.");
// Each call of the reflection service holds one for as long as it lasts.
constexpr int kMaxReflectionThreads = 64;

class GrpcLocalServer final : public LocalServer {
 public:
  GrpcLocalServer(driver::EventLoop& control, ConnectionLimiter& limiter)
      : control_(control), connections_(control, limiter, [this](base::UniqueFd connection) {
          grpc::AddInsecureChannelFromFd(server_.get(), connection.release());
        }) {}

  absl::Status Start(Methods& methods) {
    // Never undone: after a large message, gRPC's shutdown waits ten seconds for its own poller.
    grpc_init();
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsPerConnection);
    // Its pings would wake an idle daemon, and a Unix socket has no delay to probe.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    // A client reads its socket only during its calls, and may be stopped for any time.
    for (const char* const limit : {GRPC_ARG_KEEPALIVE_TIME_MS, GRPC_ARG_KEEPALIVE_TIMEOUT_MS,
                                    "grpc.http2.ping_timeout_ms", "grpc.http2.settings_timeout"}) {
      builder.AddChannelArgument(limit, INT_MAX);
    }
    builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 16 << 20);
    builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxReflectionThreads));
    // Otherwise a few bytes could unfold into many that nobody is charged for.
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
    auto queue = builder.AddCompletionQueue();
    const CallRoute route{*queue, control_, methods, connections_};
    builder.RegisterService(&services_.sessions);
    builder.RegisterService(&services_.streams);
    builder.RegisterService(&services_.operators);
    server_ = builder.BuildAndStart();
    queue_.emplace(std::move(queue), "rpc");
    if (server_ == nullptr) return absl::InternalError("cannot start the gRPC server");
    ServeCalls(services_, route, queue_->lease());
    return absl::OkStatus();
  }

  ~GrpcLocalServer() override {
    if (server_ == nullptr) return;
    server_->Shutdown(std::chrono::system_clock::now());
    control_.Await([this] { connections_.CloseAll(); });
  }

  void Accept(base::UniqueFd connection) override { connections_.Accept(std::move(connection)); }

  void SetServing(bool serving) override {
    server_->GetHealthCheckService()->SetServingStatus(serving);
  }

 private:
  driver::EventLoop& control_;
  ClientConnections connections_;
  LocalServices services_;
  std::unique_ptr<grpc::Server> server_;
  // Drained before the server goes, since its last events still use the server.
  std::optional<Queue> queue_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<LocalServer>> LocalServer::Start(driver::EventLoop& control,
                                                                ConnectionLimiter& limiter,
                                                                Methods& methods) {
  auto server = std::make_unique<GrpcLocalServer>(control, limiter);
  if (absl::Status status = server->Start(methods); !status.ok()) return status;
  return server;
}

}  // namespace npulink::daemon
