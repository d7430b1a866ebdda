#include "client/core/control/control.h"

#include <google/protobuf/message_lite.h>
#include <sys/socket.h>

#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/core/control/grpc_channel.h"
#include "client/core/control/socket_access.h"
#include "proto/base/status_macros.h"
#include "proto/ipc/descriptors.h"

namespace npulink::internal {
namespace {

using google::protobuf::MessageLite;

// A call that returns this long after its deadline was not running when the answer could have come.
constexpr std::chrono::milliseconds kHeldUpAfter{500};

absl::Status ExplainConnectFailure(const absl::Status& failure, const std::string& socket) {
  if (absl::IsInvalidArgument(failure)) return failure;
  const absl::string_view cause = absl::StripPrefix(failure.message(), socket + ": ");
  const std::string text = absl::StrCat("cannot reach npulinkd at ", socket, " (", cause, "); ");
  if (absl::IsPermissionDenied(failure)) {
    return absl::PermissionDeniedError(text + ExplainDeniedSocket(socket));
  }
  if (absl::IsResourceExhausted(failure)) {
    return absl::ResourceExhaustedError(text + "raise this process's limits, such as `ulimit -n`");
  }
  return absl::UnavailableError(
      text +
      "start it with `systemctl start npulinkd` or `npulinkd`, or set NPULINK_SOCKET to the socket "
      "of a running one");
}

absl::StatusOr<absl::string_view> MethodTaking(const MessageLite& request) {
  // The build makes these pairs of a request's type and a method from the .proto files.
  static constexpr std::pair<absl::string_view, absl::string_view> kMethods[] = {
#include "npulink/v1/methods.inc"
  };
  const std::string type(request.GetTypeName());
  for (const auto& [input, method] : kMethods) {
    if (input == type) return method;
  }
  return absl::InternalError(absl::StrCat("no method takes a ", type));
}

absl::Status Explained(const GrpcChannel::Result& result, const std::string& socket,
                       absl::string_view method, std::chrono::milliseconds timeout) {
  if (result.answered) return result.status;
  switch (result.status.code()) {
    case absl::StatusCode::kDeadlineExceeded:
      return absl::DeadlineExceededError(
          absl::StrCat("npulinkd at ", socket, " did not answer within ", timeout.count(),
                       " ms; see whether it is stopped or overloaded"));
    case absl::StatusCode::kUnavailable:
      return absl::UnavailableError(absl::StrCat("lost npulinkd at ", socket, " (",
                                                 result.status.message(),
                                                 "); see whether it is still running"));
    case absl::StatusCode::kUnimplemented:
      return absl::UnimplementedError(absl::StrCat("the server at ", socket, " does not offer ",
                                                   method, "; use an npulinkd of this version"));
    default:
      return result.status;
  }
}

bool Parse(absl::string_view bytes, MessageLite& message) {
  return message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
}

absl::Status MalformedResponse() { return absl::InternalError("npulinkd's response is malformed"); }

}  // namespace

absl::StatusOr<std::unique_ptr<Control>> Control::Connect(const std::string& socket) {
  std::string path = ipc::ControlSocketPath(socket);
  absl::StatusOr<base::UniqueFd> fd = ipc::ConnectUnix(path, SOCK_STREAM);
  if (!fd.ok()) return ExplainConnectFailure(fd.status(), path);
  absl::StatusOr<std::unique_ptr<GrpcChannel>> channel = GrpcChannel::Open(*std::move(fd));
  if (!channel.ok()) return ExplainConnectFailure(channel.status(), path);
  return absl::WrapUnique(new Control(std::move(path), *std::move(channel)));
}

Control::Control(std::string socket, std::unique_ptr<GrpcChannel> channel)
    : socket_(std::move(socket)), channel_(std::move(channel)) {}

Control::~Control() = default;

absl::Status Control::Call(const MessageLite& request, MessageLite& response,
                           std::chrono::milliseconds timeout) const {
  ASSIGN_OR_RETURN(const absl::string_view method, MethodTaking(request));
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  bool parsed = false;
  const GrpcChannel::Result result =
      channel_->Call(method, request.SerializeAsString(), deadline, [&](absl::string_view bytes) {
        parsed = Parse(bytes, response);
        return true;
      });
  if (result.status.ok()) return parsed ? absl::OkStatus() : MalformedResponse();
  if (!result.answered && absl::IsDeadlineExceeded(result.status) &&
      std::chrono::steady_clock::now() > deadline + kHeldUpAfter) {
    return absl::DeadlineExceededError(absl::StrCat(
        "this process was stopped or held up past the call's ", timeout.count(), " ms"));
  }
  return Explained(result, socket_, method, timeout);
}

void Control::CancelCalls() { channel_->Close(absl::CancelledError("the session was closed")); }

absl::Status Control::Watch(const MessageLite& request, MessageLite& response,
                            const std::function<bool()>& on_response) const {
  ASSIGN_OR_RETURN(const absl::string_view method, MethodTaking(request));
  bool parsed = true;
  const GrpcChannel::Result result = channel_->Call(method, request.SerializeAsString(),
                                                    std::nullopt, [&](absl::string_view bytes) {
                                                      parsed = Parse(bytes, response);
                                                      return parsed && on_response();
                                                    });
  return parsed ? Explained(result, socket_, method, {}) : MalformedResponse();
}

}  // namespace npulink::internal
