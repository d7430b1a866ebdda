#include "daemon/rpc/local_calls.h"

#include <deque>
#include <optional>

#include "daemon/rpc/call_meter.h"
#include "proto/answered.h"

namespace npulink::daemon {
namespace {

using google::protobuf::Message;

// This is what all unary calls share, whatever their messages.
class UnaryCall {
 public:
  UnaryCall(const CallRoute& route, Queue::Lease lease) : lease_(std::move(lease)), route_(route) {}
  virtual ~UnaryCall() = default;

  // The call owns itself from now on.
  void Expect() {
    Request(Tag([this](bool ok) { Begin(ok); }));
  }

 protected:
  virtual void Request(void* tag) = 0;
  virtual UnaryCall* NewCall() const = 0;
  virtual const Message& request() const = 0;
  virtual Message& response() = 0;
  virtual void Write(const grpc::Status& status, void* tag) = 0;

  const Queue::Lease lease_;
  const CallRoute route_;
  grpc::ServerContext context_;

 private:
  // A reply that is dropped still ends its call.
  struct Abandon {
    void operator()(UnaryCall* call) const {
      call->Finish(absl::UnavailableError("the daemon is stopping"));
    }
  };

  void Begin(bool ok) {
    if (!ok) {
      delete this;
      return;
    }
    UnaryCall* const next = NewCall();
    route_.control.Post([this, bytes = request().ByteSizeLong()] { Handle(bytes); });
    next->Expect();
  }

  // A call that its client has given up is no longer on the connection's meter, but is still here.
  void Handle(uint64_t request_bytes) {
    const absl::StatusOr<ClientConnections::Client> client =
        route_.connections.ClientOf(ConnectionOf(context_));
    if (!client.ok()) return Finish(client.status());
    client_ = *client;
    request_charge_ =
        route_.connections.ChargeFor(client_, CallMeter::kBytesPerCall + request_bytes);
    if (!request_charge_.ok()) return Finish(request_charge_.status());
    route_.methods.Handle(
        {client_.user}, request(), response(),
        [call = std::unique_ptr<UnaryCall, Abandon>(this)](const absl::Status& status) mutable {
          call.release()->Reply(status);
        });
  }

  // The response is kept until the client has read it.
  void Reply(const absl::Status& status) {
    response_charge_ = route_.connections.ChargeFor(client_, response().ByteSizeLong());
    Finish(response_charge_.ok() ? status : response_charge_.status());
  }

  void Finish(const absl::Status& status) {
    if (!status.ok()) context_.AddTrailingMetadata(kAnsweredKey, "1");
    Write(ToGrpc(status), Tag([this](bool) { delete this; }));
  }

  ClientConnections::Client client_;
  absl::StatusOr<Charge> request_charge_;
  absl::StatusOr<Charge> response_charge_;
};

template <typename Service, typename Input, typename Writer>
using RequestMethod = void (Service::*)(grpc::ServerContext*, Input*, Writer*,
                                        grpc::CompletionQueue*, grpc::ServerCompletionQueue*,
                                        void*);

template <typename Service, typename Input, typename Output>
class TypedUnaryCall final : public UnaryCall {
 public:
  using Writer = grpc::ServerAsyncResponseWriter<Output>;

  TypedUnaryCall(Service& service, RequestMethod<Service, Input, Writer> method,
                 const CallRoute& route, Queue::Lease lease)
      : UnaryCall(route, std::move(lease)), service_(service), method_(method) {}

 private:
  void Request(void* tag) override {
    (service_.*method_)(&context_, &request_, &writer_, &route_.queue, &route_.queue, tag);
  }
  UnaryCall* NewCall() const override {
    return new TypedUnaryCall(service_, method_, route_, lease_);
  }
  const Message& request() const override { return request_; }
  Message& response() override { return response_; }
  void Write(const grpc::Status& status, void* tag) override {
    writer_.Finish(response_, status, tag);
  }

  Service& service_;
  const RequestMethod<Service, Input, Writer> method_;
  Writer writer_{&context_};
  Input request_;
  Output response_;
};

// The state of this call belongs to the control loop. It holds itself until gRPC says that it is
// over.
class WatchCall final : public ResponseStream, public std::enable_shared_from_this<WatchCall> {
 public:
  WatchCall(v1::Operator::AsyncService& service, const CallRoute& route, Queue::Lease lease)
      : lease_(std::move(lease)), service_(service), route_(route) {}

  static void Expect(v1::Operator::AsyncService& service, const CallRoute& route,
                     Queue::Lease lease) {
    const auto call = std::make_shared<WatchCall>(service, route, std::move(lease));
    void* const on_over = call->OnControl([](bool) {});
    call->context_.AsyncNotifyWhenDone(on_over);
    service.RequestWatchChannels(&call->context_, &call->request_, &call->writer_, &route.queue,
                                 &route.queue,
                                 call->OnControl([self = call.get(), on_over](bool ok) {
                                   // Of a call that never began, gRPC does not say that it is over.
                                   ok ? self->Begin() : delete static_cast<Completion*>(on_over);
                                 }));
  }

  void Send(const Message& response) override {
    if (ending_) return;
    if (backlog_.empty() || merged_ == kMergedPerWrite) {
      backlog_.emplace_back();
      merged_ = 0;
    }
    backlog_.back().CheckTypeAndMergeFrom(response);
    ++merged_;
    if (backlog_.size() > kMaxBacklog) {
      backlog_.clear();
      ending_ = absl::ResourceExhaustedError("the reader fell too far behind; call again");
    }
    Flush();
  }

  void Bear(absl::StatusOr<Charge> charge) override {
    if (charge.ok()) {
      charge_ = *std::move(charge);
    } else {
      ending_ = charge.status();
      Flush();
    }
  }

 private:
  static constexpr size_t kMergedPerWrite = 1024;
  static constexpr size_t kMaxBacklog = 128;

  void* OnControl(Completion completion) {
    return TagOn(route_.control, shared_from_this(), std::move(completion));
  }

  void Begin() {
    Expect(service_, route_, lease_);
    const absl::StatusOr<ClientConnections::Client> client =
        route_.connections.ClientOf(ConnectionOf(context_));
    if (!client.ok()) return Bear(client.status());
    route_.methods.Handle({client->user}, request_, shared_from_this());
  }

  void Flush() {
    if (busy_ || (backlog_.empty() && !ending_)) return;
    busy_ = true;
    if (ending_) return writer_.Finish(ToGrpc(*ending_), OnControl([](bool) {}));
    writer_.Write(backlog_.front(), OnControl([this](bool ok) {
                    busy_ = !ok;
                    Flush();
                  }));
    backlog_.pop_front();
  }

  const Queue::Lease lease_;
  v1::Operator::AsyncService& service_;
  const CallRoute route_;
  grpc::ServerContext context_;
  grpc::ServerAsyncWriter<v1::WatchChannelsResponse> writer_{&context_};
  v1::WatchChannelsRequest request_;
  std::deque<v1::WatchChannelsResponse> backlog_;
  size_t merged_ = 0;
  bool busy_ = false;
  std::optional<absl::Status> ending_;
  Charge charge_;
};

template <typename Service, typename Input, typename Output>
void ExpectCall(std::type_identity_t<Service>& service,
                RequestMethod<Service, Input, grpc::ServerAsyncResponseWriter<Output>> method,
                const CallRoute& route, const Queue::Lease& lease) {
  (new TypedUnaryCall<Service, Input, Output>(service, method, route, lease))->Expect();
}

}  // namespace

void ServeCalls(LocalServices& services, const CallRoute& route, const Queue::Lease& lease) {
  const auto serve = [&](auto& service, auto... methods) {
    (ExpectCall(service, methods, route, lease), ...);
  };
  using Sessions = v1::Sessions::AsyncService;
  serve(services.sessions, &Sessions::RequestAttach, &Sessions::RequestRestore,
        &Sessions::RequestRegister, &Sessions::RequestRelease, &Sessions::RequestOpenEndpoint,
        &Sessions::RequestListen, &Sessions::RequestCloseEndpoint, &Sessions::RequestLink,
        &Sessions::RequestUnlink, &Sessions::RequestOpenChannels,
        &Sessions::RequestGetChannelStatus, &Sessions::RequestCloseChannels);
  using Streams = v1::Streams::AsyncService;
  serve(services.streams, &Streams::RequestCreateContext, &Streams::RequestCreateStream,
        &Streams::RequestDestroyStreams, &Streams::RequestListStreams,
        &Streams::RequestGetFailureMode, &Streams::RequestSetFailureMode);
  using Operator = v1::Operator::AsyncService;
  serve(services.operators, &Operator::RequestGetStatus, &Operator::RequestListLinks,
        &Operator::RequestListChannels, &Operator::RequestListTransfers,
        &Operator::RequestForceUnlink, &Operator::RequestInspect, &Operator::RequestProbe,
        &Operator::RequestDrain, &Operator::RequestGetChannel, &Operator::RequestListHandOvers,
        &Operator::RequestGetSettings, &Operator::RequestLink, &Operator::RequestUnlink);
  WatchCall::Expect(services.operators, route, lease);
}

}  // namespace npulink::daemon
