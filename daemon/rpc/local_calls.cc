#include "daemon/rpc/local_calls.h"

#include <deque>
#include <optional>

#include "daemon/rpc/call_meter.h"
#include "proto/outcome.h"

namespace npulink::daemon {
namespace {

using google::protobuf::Message;

std::unique_ptr<Message> NewMessage(const google::protobuf::Descriptor* type) {
  return std::unique_ptr<Message>(
      google::protobuf::MessageFactory::generated_factory()->GetPrototype(type)->New());
}

class UnaryCall {
 public:
  static void Expect(const MethodRoute& route, Queue::Lease lease) {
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

  UnaryCall(const MethodRoute& route, Queue::Lease lease)
      : lease_(std::move(lease)),
        route_(route),
        request_(NewMessage(route.method.input_type())),
        response_(NewMessage(route.method.output_type())) {}

  void Begin(bool ok) {
    if (!ok) {
      delete this;
      return;
    }
    const MethodRoute route = route_;
    Queue::Lease lease = lease_;
    route.control.Post([this, bytes = request_->ByteSizeLong()] { Handle(bytes); });
    Expect(route, std::move(lease));
  }

  // A call that its client has given up is no longer on the connection's meter, but is still here.
  void Handle(uint64_t request_bytes) {
    client_ = route_.connections.ClientOf(ConnectionOf(context_));
    request_charge_ =
        route_.connections.ChargeFor(client_, CallMeter::kBytesPerCall + request_bytes);
    if (!request_charge_.ok()) return Finish(request_charge_.status());
    route_.methods.Handle(
        {client_.user}, *request_, *response_,
        [call = std::unique_ptr<UnaryCall, Abandon>(this)](const absl::Status& status) mutable {
          call.release()->Reply(status);
        });
  }

  // The response is kept until the client has read it.
  void Reply(const absl::Status& status) {
    response_charge_ = route_.connections.ChargeFor(client_, response_->ByteSizeLong());
    Finish(response_charge_.ok() ? status : response_charge_.status());
  }

  void Finish(const absl::Status& status) {
    if (!status.ok()) context_.AddTrailingMetadata(kAnsweredKey, "1");
    writer_.Finish(*response_, ToGrpc(status), Tag([this](bool) { delete this; }));
  }

  const Queue::Lease lease_;
  const MethodRoute route_;
  grpc::ServerContext context_;
  grpc::ServerAsyncResponseWriter<Message> writer_{&context_};
  const std::unique_ptr<Message> request_;
  const std::unique_ptr<Message> response_;
  ClientConnections::Client client_;
  absl::StatusOr<Charge> request_charge_;
  absl::StatusOr<Charge> response_charge_;
};

// Its state belongs to the control loop. It holds itself until gRPC says that the call is over.
class StreamCall final : public Outlet, public std::enable_shared_from_this<StreamCall> {
 public:
  StreamCall(const MethodRoute& route, Queue::Lease lease)
      : lease_(std::move(lease)), route_(route), request_(NewMessage(route.method.input_type())) {}

  static void Expect(const MethodRoute& route, Queue::Lease lease) {
    const auto call = std::make_shared<StreamCall>(route, std::move(lease));
    void* const on_over = call->OnControl([](bool) {});
    call->context_.AsyncNotifyWhenDone(on_over);
    route.service.RequestAsyncServerStreaming(
        route.method.index(), &call->context_, call->request_.get(), &call->writer_, &route.queue,
        &route.queue, call->OnControl([self = call.get(), on_over](bool ok) {
          // Of a call that never began, gRPC does not say that it is over.
          ok ? self->Begin() : delete static_cast<Completion*>(on_over);
        }));
  }

  void Send(const Message& response) override {
    if (ending_) return;
    if (backlog_.empty() || merged_ == kMergedPerWrite) {
      backlog_.push_back(NewMessage(route_.method.output_type()));
      merged_ = 0;
    }
    backlog_.back()->MergeFrom(response);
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
    Expect(route_, lease_);
    const uid_t user = route_.connections.ClientOf(ConnectionOf(context_)).user;
    route_.methods.Handle({user}, *request_, shared_from_this());
  }

  void Flush() {
    if (busy_ || (backlog_.empty() && !ending_)) return;
    busy_ = true;
    if (ending_) return writer_.Finish(ToGrpc(*ending_), OnControl([](bool) {}));
    writer_.Write(*backlog_.front(), OnControl([this](bool ok) {
      busy_ = !ok;
      Flush();
    }));
    backlog_.pop_front();
  }

  const Queue::Lease lease_;
  const MethodRoute route_;
  grpc::ServerContext context_;
  grpc::ServerAsyncWriter<Message> writer_{&context_};
  const std::unique_ptr<Message> request_;
  std::deque<std::unique_ptr<Message>> backlog_;
  size_t merged_ = 0;
  bool busy_ = false;
  std::optional<absl::Status> ending_;
  Charge charge_;
};

}  // namespace

void ServeMethod(const MethodRoute& route, Queue::Lease lease) {
  (route.method.server_streaming() ? StreamCall::Expect : UnaryCall::Expect)(route,
                                                                             std::move(lease));
}

}  // namespace npulink::daemon
