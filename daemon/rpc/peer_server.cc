#include <grpcpp/create_channel_posix.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>
#include <grpcpp/server_posix.h>

#include "daemon/peer/identity.h"
#include "daemon/rpc/grpc_control_stream.h"
#include "daemon/rpc/server.h"
#include "daemon/security/tunnel.h"
#include "npulink/v1/peer.grpc.pb.h"
#include "proto/base/status_macros.h"

namespace npulink::daemon {
namespace {

using v1::PeerFrame;

constexpr int kMaxFrameBytes = 32 << 20;

class OutgoingStream final : public GrpcControlStream {
 public:
  OutgoingStream(driver::EventLoop& control, Queue::Lease queue, const Trust& trust,
                 const config::HostPort& address)
      : GrpcControlStream(control, std::move(queue)),
        tunnel_(Tunnel::Dial(
            control, address,
            trust.tls->uses_certificates() ? std::nullopt : SourceFor(trust.topology, address.ip),
            trust.tls,
            {[this](base::UniqueFd connection) { Call(std::move(connection)); },
             [this](const absl::Status& failure) { OnTunnelEnded(failure); }})) {}

  const Proof& proof() const override { return tunnel_->proof(); }
  void Start(Listener& listener) override { listener_ = &listener; }

  void Close(const absl::Status& /*reason*/) override {
    listener_ = nullptr;
    context_.TryCancel();
  }

 private:
  void Call(base::UniqueFd connection) {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(kMaxFrameBytes);
    stub_ = v1::Peers::NewStub(
        grpc::CreateCustomInsecureChannelFromFd("peer", connection.release(), arguments));
    stream_ = stub_->PrepareAsyncExchange(&context_, queue_.get());
    stream_->StartCall(OnControl([this](bool ok) { ok ? Begin() : OnEndOfInput(); }));
  }

  // A call that has begun learns of it from gRPC, after the messages that came before.
  void OnTunnelEnded(const absl::Status& failure) {
    tunnel_failure_ = failure;
    if (stream_ != nullptr || listener_ == nullptr) return;
    listener_->OnClosed(failure.ok() ? absl::UnavailableError("it hung up") : failure);
  }

  void Read(PeerFrame& frame, void* tag) override { stream_->Read(&frame, tag); }
  void Write(const PeerFrame& frame, void* tag) override { stream_->Write(frame, tag); }

  void OnEndOfInput() override {
    stream_->Finish(&status_, OnControl([this](bool) {
      if (listener_ == nullptr) return;
      if (status_.ok()) return listener_->OnClosed(absl::OkStatus());
      listener_->OnClosed(tunnel_failure_.ok() ? absl::UnavailableError(status_.error_message())
                                               : tunnel_failure_);
    }));
  }

  const std::unique_ptr<Tunnel> tunnel_;
  absl::Status tunnel_failure_;
  std::unique_ptr<v1::Peers::Stub> stub_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<PeerFrame, PeerFrame>> stream_;
  grpc::Status status_;
};

class IncomingStream final : public GrpcControlStream {
 public:
  using GrpcControlStream::GrpcControlStream;

  void Expect(v1::Peers::AsyncService& service, grpc::ServerCompletionQueue& queue,
              Completion on_call) {
    service.RequestExchange(&context_, &stream_, &queue, &queue, OnControl(std::move(on_call)));
  }

  std::string connection() const { return ConnectionOf(context_); }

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
  GrpcPeerServer(driver::EventLoop& control, Trust trust) : control_(control), trust_(trust) {}

  absl::Status Start(PeerListener::Events events) {
    const std::optional<config::HostPort>& address = trust_.topology.listen_address();
    if (!address) {
      queue_.emplace(std::make_unique<grpc::CompletionQueue>(), "peers");
      return absl::OkStatus();
    }
    events.serve = [this](base::UniqueFd connection) {
      grpc::AddInsecureChannelFromFd(server_.get(), connection.release());
    };
    ASSIGN_OR_RETURN(peer_listener_,
                     PeerListener::Open(control_, *address, trust_, std::move(events)));
    grpc::ServerBuilder builder;
    builder.SetMaxReceiveMessageSize(kMaxFrameBytes);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 1);
    // With compression, the few bytes that a stranger may send could unfold into many.
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
    builder.RegisterService(&service_);
    auto queue = builder.AddCompletionQueue();
    calls_ = queue.get();
    server_ = builder.BuildAndStart();
    queue_.emplace(std::move(queue), "peers");
    if (server_ == nullptr) return absl::InternalError("cannot start the gRPC server for peers");
    ExpectCall(queue_->lease());
    return absl::OkStatus();
  }

  ~GrpcPeerServer() override {
    if (server_ == nullptr) return;
    control_.Await([this] { peer_listener_.reset(); });
    server_->Shutdown(std::chrono::system_clock::now());
  }

  std::shared_ptr<ControlStream> Dial(const config::HostPort& address) override {
    return std::make_shared<OutgoingStream>(control_, queue_->lease(), trust_, address);
  }

 private:
  void ExpectCall(const Queue::Lease& lease) {
    const auto control_stream = std::make_shared<IncomingStream>(control_, lease);
    control_stream->Expect(service_, *calls_, [this, control_stream, lease](bool ok) {
      if (!ok) return;
      ExpectCall(lease);
      if (peer_listener_ == nullptr)
        return control_stream->Close(absl::UnavailableError("this daemon is stopping"));
      peer_listener_->OnCall(control_stream->connection(), control_stream);
    });
  }

  driver::EventLoop& control_;
  const Trust trust_;
  std::unique_ptr<PeerListener> peer_listener_;
  v1::Peers::AsyncService service_;
  grpc::ServerCompletionQueue* calls_ = nullptr;
  std::unique_ptr<grpc::Server> server_;
  // Drained before the server goes, since its last events still use the server.
  std::optional<Queue> queue_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<PeerServer>> PeerServer::Start(driver::EventLoop& control,
                                                              Trust trust,
                                                              PeerListener::Events events) {
  auto server = std::make_unique<GrpcPeerServer>(control, trust);
  RETURN_IF_ERROR(server->Start(std::move(events)));
  return server;
}

}  // namespace npulink::daemon
