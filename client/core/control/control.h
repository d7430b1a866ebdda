// The gRPC connection to the node's daemon.

#ifndef NPULINK_CLIENT_CORE_CONTROL_CONTROL_H_
#define NPULINK_CLIENT_CORE_CONTROL_CONTROL_H_

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace google::protobuf {
class MessageLite;
}

namespace npulink::internal {

class GrpcChannel;

inline constexpr std::chrono::milliseconds kControlTimeout{10'000};

class Control {
 public:
  // Does not block. An empty `socket` means $NPULINK_SOCKET, or else the default.
  static absl::StatusOr<std::unique_ptr<Control>> Connect(const std::string& socket);

  Control(const Control&) = delete;
  Control& operator=(const Control&) = delete;
  ~Control();

  const std::string& socket() const { return socket_; }

  // Calls the one method of npulink.v1 that takes this type of request. Any thread may call it.
  absl::Status Call(const google::protobuf::MessageLite& request,
                    google::protobuf::MessageLite& response,
                    std::chrono::milliseconds timeout = kControlTimeout) const;

  // The same for a method that streams its responses. Calls `on_response` whenever `response` holds
  // the next one, until that returns false or the daemon ends the call.
  absl::Status Watch(const google::protobuf::MessageLite& request,
                     google::protobuf::MessageLite& response,
                     const std::function<bool()>& on_response) const;

  // Calls that are under way give kCancelled, and so do all later ones. Any thread may call it.
  void CancelCalls();

 private:
  Control(std::string socket, std::unique_ptr<GrpcChannel> channel);

  std::string socket_;
  std::unique_ptr<GrpcChannel> channel_;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_CONTROL_CONTROL_H_
