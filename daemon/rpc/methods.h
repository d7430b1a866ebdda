// The handlers of the local socket's RPCs. They know the messages, but nothing of gRPC.

#ifndef NPULINK_DAEMON_RPC_METHODS_H_
#define NPULINK_DAEMON_RPC_METHODS_H_

#include <google/protobuf/message.h>
#include <sys/types.h>

#include <map>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"

namespace npulink::daemon {

// As the kernel reports it.
struct Caller {
  uid_t uid = 0;
};

// Ends the call. The request and the response live until it is called or dropped.
using Reply = absl::AnyInvocable<void(const absl::Status&)>;

// Handlers run on the control loop. Each method has a request type of its own, which names it.
class Methods {
 public:
  using Message = google::protobuf::Message;
  using Handler = absl::AnyInvocable<void(const Caller&, const Message&, Message&, Reply)>;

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

  Handler& For(const google::protobuf::Descriptor* request) { return handlers_.at(request); }

 private:
  std::map<const google::protobuf::Descriptor*, Handler> handlers_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_RPC_METHODS_H_
