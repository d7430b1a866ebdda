#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>
#include <grpcpp/server_posix.h>
#include <grpcpp/support/async_unary_call.h>
#include <sys/socket.h>

#include <list>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "daemon/rpc/grpc_support.h"
#include "daemon/rpc/server.h"

namespace npulink::daemon {
namespace {

using google::protobuf::Message;
using google::protobuf::MethodDescriptor;

constexpr int kMaxRequestBytes = 256 << 20;

// gRPC closes a connection's descriptor only when its last call is gone, so while this call lives
// the number cannot have passed to another client.
absl::StatusOr<Caller> Identify(const grpc::ServerContext& context) {
  const std::string peer = context.peer();
  int fd = -1;
  ucred credentials{};
  socklen_t size = sizeof(credentials);
  if (!absl::SimpleAtoi(absl::StripPrefix(peer, "fd:"), &fd) ||
      getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) {
    return absl::UnauthenticatedError("the kernel does not say who is calling");
  }
  return Caller{credentials.uid};
}

std::unique_ptr<Message> NewMessage(const google::protobuf::Descriptor* type) {
  return std::unique_ptr<Message>(
      google::protobuf::MessageFactory::generated_factory()->GetPrototype(type)->New());
}

// Where the calls of one method come from and go to.
struct Route {
  AsyncService& service;
  const MethodDescriptor& method;
  grpc::ServerCompletionQueue& queue;
  driver::Executor& control;
  Methods::Handler& handler;
};

class UnaryCall {
 public:
  // Waits for the method's next call.
  static void Expect(const Route& route, Queue::Lease lease) {
    auto* call = new UnaryCall(route, std::move(lease));
    route.service.RequestAsyncUnary(route.method.index(), &call->context_, call->request_.get(),
                                    &call->writer_, &route.queue, &route.queue,
                                    Tag([call](bool ok) { call->Begin(ok); }));
  }

 private:
  // A reply that is dropped still ends its call.
  struct Abandon {
    void operator()(UnaryCall* call) const {
      call->Finish(absl::UnavailableError("the daemon is stopping"));
    }
  };

  UnaryCall(const Route& route, Queue::Lease lease)
      : lease_(std::move(lease)),
        route_(route),
        request_(NewMessage(route.method.input_type())),
        response_(NewMessage(route.method.output_type())) {}

  void Begin(bool ok) {
    if (!ok) {
      delete this;
      return;
    }
    const Route route = route_;
    Queue::Lease lease = lease_;
    route.control.Post([this, caller = Identify(context_)] {
      if (!caller.ok()) return Finish(caller.status());
      route_.handler(*caller, *request_, *response_,
                     [call = std::unique_ptr<UnaryCall, Abandon>(this)](
                         const absl::Status& status) mutable { call.release()->Finish(status); });
    });
    Expect(route, std::move(lease));
  }

  void Finish(const absl::Status& status) {
    writer_.Finish(*response_, ToGrpc(status), Tag([this](bool) { delete this; }));
  }

  const Queue::Lease lease_;
  const Route route_;
  grpc::ServerContext context_;
  grpc::ServerAsyncResponseWriter<Message> writer_{&context_};
  const std::unique_ptr<Message> request_;
  const std::unique_ptr<Message> response_;
};

class GrpcLocalServer final : public LocalServer {
 public:
  absl::Status Start(driver::Executor& control, Methods& methods) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
    // Its pings would wake an idle daemon, and a Unix socket has no delay to probe.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 16 << 20);
    auto queue = builder.AddCompletionQueue();
    std::vector<Route> routes;
    for (const char* name : {"npulink.v1.Sessions", "npulink.v1.Operator"}) {
      const auto& type =
          *google::protobuf::DescriptorPool::generated_pool()->FindServiceByName(name);
      AsyncService& service = services_.emplace_back(type);
      builder.RegisterService(&service);
      for (int index = 0; index < type.method_count(); ++index) {
        const MethodDescriptor& method = *type.method(index);
        routes.push_back({service, method, *queue, control, methods.For(method.input_type())});
      }
    }
    server_ = builder.BuildAndStart();
    queue_.emplace(std::move(queue), "rpc");
    if (server_ == nullptr) return absl::InternalError("cannot start the gRPC server");
    for (const Route& route : routes) UnaryCall::Expect(route, queue_->lease());
    return absl::OkStatus();
  }

  ~GrpcLocalServer() override {
    if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now());
  }

  void Adopt(ipc::UniqueFd connection) override {
    grpc::AddInsecureChannelFromFd(server_.get(), connection.release());
  }

 private:
  std::list<AsyncService> services_;
  std::unique_ptr<grpc::Server> server_;
  // Drained before the server goes, since its last events still use the server.
  std::optional<Queue> queue_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<LocalServer>> LocalServer::Start(driver::Executor& control,
                                                                Methods& methods) {
  auto server = std::make_unique<GrpcLocalServer>();
  if (absl::Status status = server->Start(control, methods); !status.ok()) return status;
  return server;
}

}  // namespace npulink::daemon
