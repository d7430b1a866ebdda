// The handlers of the local socket's RPCs. They know the messages, but nothing of gRPC.

#ifndef NPULINK_DAEMON_RPC_METHODS_H_
#define NPULINK_DAEMON_RPC_METHODS_H_

#include <google/protobuf/message.h>
#include <sys/types.h>

#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "daemon/tenant/tenants.h"

namespace npulink::daemon {

struct Caller {
  // As the settings are now, which matters to a call that lasts.
  std::string tenant() const { return tenants->tenancy().TenantOf(uid); }

  // The id is as the kernel reports it.
  uid_t uid = 0;
  // Methods sets it.
  const Tenants* tenants = nullptr;
};

// Ends the call. The request and the response live until it is called or dropped.
using Reply = absl::AnyInvocable<void(const absl::Status&)>;

// The responses of a streaming call. It lasts until the caller leaves, so hold it weakly.
class ResponseStream {
 public:
  virtual ~ResponseStream() = default;
  // Responses that have to wait are merged.
  virtual void Send(const google::protobuf::Message& response) = 0;
  // Ends the call with the error, or holds the charge for as long as the call lasts.
  virtual void Bear(absl::StatusOr<Charge> charge) = 0;
};

// Handlers run on the control loop. Each method has a request type of its own, which names it.
class Methods {
 public:
  using Message = google::protobuf::Message;

  // `function` takes the caller, the request, the response and the reply.
  template <typename Request, typename Response, typename Function>
  void Add(Function function) {
    handlers_[Request::descriptor()] = [function = std::move(function)](
                                           const Caller& caller, const Message& request,
                                           Message& response, Reply reply) {
      function(caller, static_cast<const Request&>(request), static_cast<Response&>(response),
               std::move(reply));
    };
  }

  // `function` takes the caller, the request and the outlet.
  template <typename Request, typename Function>
  void AddStream(Function function) {
    stream_handlers_[Request::descriptor()] =
        [function = std::move(function)](const Caller& caller, const Message& request,
                                         const std::shared_ptr<ResponseStream>& responses) {
          function(caller, static_cast<const Request&>(request), responses);
        };
  }

  // This must come before the first call.
  void IdentifyBy(Tenants& tenants) { tenants_ = &tenants; }

  void Handle(const Caller& caller, const Message& request, Message& response, Reply reply) {
    handlers_.at(request.GetDescriptor())({caller.uid, tenants_}, request, response,
                                          std::move(reply));
  }
  void Handle(const Caller& caller, const Message& request,
              const std::shared_ptr<ResponseStream>& responses) {
    const Caller known{caller.uid, tenants_};
    absl::StatusOr<Charge> charge = tenants_->AccountOf(known.tenant())->Take(Quota::kRequests);
    const bool admitted = charge.ok();
    responses->Bear(std::move(charge));
    if (admitted) stream_handlers_.at(request.GetDescriptor())(known, request, responses);
  }

 private:
  template <typename... Rest>
  using Handlers = std::map<const google::protobuf::Descriptor*,
                            absl::AnyInvocable<void(const Caller&, const Message&, Rest...)>>;

  Tenants* tenants_ = nullptr;
  Handlers<Message&, Reply> handlers_;
  Handlers<const std::shared_ptr<ResponseStream>&> stream_handlers_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_RPC_METHODS_H_
