#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>

#include "absl/strings/str_cat.h"
#include "daemon/rpc/grpc_wire.h"
#include "daemon/rpc/server.h"

namespace npulink::daemon {
namespace {

using v1::PeerFrame;

constexpr int kMaxFrameBytes = 32 << 20;

const google::protobuf::ServiceDescriptor& PeersService() {
  return *PeerFrame::descriptor()->file()->FindServiceByName("Peers");
}

std::shared_ptr<grpc::Channel> NewChannel(const config::HostPort& address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxFrameBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // A shared connection would remember an earlier failure, and back off.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return grpc::CreateCustomChannel((address.ip.is_v6() ? "ipv6:" : "ipv4:") + address.ToString(),
                                   grpc::InsecureChannelCredentials(), arguments);
}

class OutgoingWire final : public GrpcWire {
 public:
  OutgoingWire(driver::Executor& control, Queue::Lease queue, const config::HostPort& address)
      : GrpcWire(control, std::move(queue)),
        stub_(NewChannel(address)),
        stream_(stub_.PrepareCall(&context_, PathOf(*PeersService().method(0)), queue_.get())) {}

  void Start(Listener& listener) override {
    listener_ = &listener;
    stream_->StartCall(OnControl([this](bool ok) { ok ? Begin() : OnEndOfInput(); }));
  }

  void Close(const absl::Status& /*reason*/) override {
    listener_ = nullptr;
    context_.TryCancel();
  }

 private:
  void Read(PeerFrame& frame, void* tag) override { stream_->Read(&frame, tag); }
  void Write(const PeerFrame& frame, void* tag) override { stream_->Write(frame, tag); }

  void OnEndOfInput() override {
    stream_->Finish(&status_, OnControl([this](bool) {
      if (listener_ != nullptr)
        listener_->OnClosed(absl::UnavailableError(status_.error_message()));
    }));
  }

  grpc::TemplatedGenericStub<PeerFrame, PeerFrame> stub_;
  grpc::ClientContext context_;
  const std::unique_ptr<grpc::ClientAsyncReaderWriter<PeerFrame, PeerFrame>> stream_;
  grpc::Status status_;
};

class IncomingWire final : public GrpcWire {
 public:
  using GrpcWire::GrpcWire;

  void Expect(AsyncService& service, grpc::ServerCompletionQueue& queue, Completion on_call) {
    service.RequestAsyncBidiStreaming(0, &context_, &stream_, &queue, &queue,
                                      OnControl(std::move(on_call)));
  }

  void Start(Listener& listener) override {
    listener_ = &listener;
    Begin();
  }

  void Close(const absl::Status& reason) override {
    const bool writing = std::exchange(listener_, nullptr) != nullptr && !may_write_;
    writing ? context_.TryCancel() : stream_.Finish(ToGrpc(reason), OnControl([](bool) {}));
  }

 private:
  void Read(PeerFrame& frame, void* tag) override { stream_.Read(&frame, tag); }
  void Write(const PeerFrame& frame, void* tag) override { stream_.Write(frame, tag); }

  void OnEndOfInput() override {
    if (listener_ != nullptr)
      listener_->OnClosed(absl::UnavailableError("it closed the connection"));
  }

  grpc::ServerContext context_;
  grpc::ServerAsyncReaderWriter<PeerFrame, PeerFrame> stream_{&context_};
};

class GrpcPeerServer final : public PeerServer {
 public:
  GrpcPeerServer(driver::Executor& control, OnCall on_call)
      : control_(control), on_call_(std::move(on_call)) {}

  absl::Status Start(const std::optional<config::HostPort>& address) {
    if (!address) {
      queue_.emplace(std::make_unique<grpc::CompletionQueue>(), "peers");
      return absl::OkStatus();
    }
    grpc::ServerBuilder builder;
    builder.AddListeningPort(address->ToString(), grpc::InsecureServerCredentials());
    // Otherwise a second daemon would quietly get half of the calls.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.SetMaxReceiveMessageSize(kMaxFrameBytes);
    builder.RegisterService(&service_);
    auto queue = builder.AddCompletionQueue();
    calls_ = queue.get();
    server_ = builder.BuildAndStart();
    queue_.emplace(std::move(queue), "peers");
    if (server_ == nullptr) {
      return absl::UnavailableError(
          absl::StrCat("cannot listen for other daemons at ", address->ToString(),
                       ": the port is taken, or the address is not this host's; check the node's "
                       "ipaddr and port in the cluster description"));
    }
    ExpectCall(queue_->lease());
    return absl::OkStatus();
  }

  ~GrpcPeerServer() override {
    if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now());
  }

  std::shared_ptr<Wire> Dial(const config::HostPort& address) override {
    return std::make_shared<OutgoingWire>(control_, queue_->lease(), address);
  }

 private:
  void ExpectCall(const Queue::Lease& lease) {
    const auto wire = std::make_shared<IncomingWire>(control_, lease);
    wire->Expect(service_, *calls_, [this, wire, lease](bool ok) {
      if (!ok) return;
      ExpectCall(lease);
      on_call_(wire);
    });
  }

  driver::Executor& control_;
  OnCall on_call_;
  AsyncService service_{PeersService()};
  grpc::ServerCompletionQueue* calls_ = nullptr;
  std::unique_ptr<grpc::Server> server_;
  // Drained before the server goes, since its last events still use the server.
  std::optional<Queue> queue_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<PeerServer>> PeerServer::Start(
    driver::Executor& control, const std::optional<config::HostPort>& address, OnCall on_call) {
  auto server = std::make_unique<GrpcPeerServer>(control, std::move(on_call));
  if (absl::Status status = server->Start(address); !status.ok()) return status;
  return server;
}

}  // namespace npulink::daemon
