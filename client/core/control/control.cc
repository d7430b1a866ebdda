#include "client/core/control/control.h"

#include <fcntl.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>
#include <grpc/grpc.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <sys/socket.h>

#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/core/control/socket_access.h"
#include "proto/base/mutex.h"
#include "proto/base/status_macros.h"
#include "proto/ipc/descriptors.h"
#include "proto/outcome.h"

namespace npulink::internal {
namespace {

using google::protobuf::Message;

constexpr int kMaxMessageBytes = 256 << 20;
constexpr size_t kDescriptorsForGrpc = 8;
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
    return absl::ResourceExhaustedError(text + "raise this process's limits");
  }
  return absl::UnavailableError(
      text +
      "start it with `systemctl start npulinkd` or `npulinkd`, or set NPULINK_SOCKET to the socket "
      "of a running one");
}

// gRPC aborts the process if it cannot open the descriptors that it wants.
absl::Status CheckSpareDescriptors(int open_one) {
  std::vector<base::UniqueFd> spare;
  while (spare.size() < kDescriptorsForGrpc) {
    if (spare.emplace_back(fcntl(open_one, F_DUPFD_CLOEXEC, 0)).valid()) continue;
    return absl::ResourceExhaustedError(absl::StrCat(
        "this process is too near its limit of open files to reach npulinkd, for which it needs ",
        kDescriptorsForGrpc, " more descriptors; close some, or raise `ulimit -n`"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> MethodTaking(const Message& request) {
  const google::protobuf::FileDescriptor& file = *request.GetDescriptor()->file();
  for (int s = 0; s < file.service_count(); ++s) {
    const google::protobuf::ServiceDescriptor& service = *file.service(s);
    for (int m = 0; m < service.method_count(); ++m) {
      if (service.method(m)->input_type() == request.GetDescriptor()) {
        return absl::StrCat("/", service.full_name(), "/", service.method(m)->name());
      }
    }
  }
  return absl::InternalError(absl::StrCat("no method takes a ", request.GetTypeName()));
}

absl::Status FromGrpc(const grpc::Status& status, const std::string& socket,
                      const std::string& method, std::chrono::milliseconds timeout) {
  switch (status.error_code()) {
    case grpc::StatusCode::DEADLINE_EXCEEDED:
      return absl::DeadlineExceededError(
          absl::StrCat("npulinkd at ", socket, " did not answer within ", timeout.count(),
                       " ms; see whether it is stopped or overloaded"));
    case grpc::StatusCode::UNAVAILABLE:
      return absl::UnavailableError(absl::StrCat("lost npulinkd at ", socket, " (",
                                                 status.error_message(),
                                                 "); see whether it is still running"));
    case grpc::StatusCode::UNIMPLEMENTED:
      return absl::UnimplementedError(absl::StrCat("the server at ", socket, " does not offer ",
                                                   method, "; use an npulinkd of this version"));
    default:
      return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
  }
}

}  // namespace

struct Control::Stub {
  explicit Stub(std::shared_ptr<grpc::Channel> channel) : generic(std::move(channel)) {}

  grpc::TemplatedGenericStub<Message, Message> generic;
  base::Mutex mutex;
  std::set<grpc::ClientContext*> calls ABSL_GUARDED_BY(mutex);
  bool cancelled ABSL_GUARDED_BY(mutex) = false;
};

absl::StatusOr<std::unique_ptr<Control>> Control::Connect(const std::string& socket) {
  std::string path = ipc::ControlSocketPath(socket);
  // Connecting here, not in gRPC, keeps errno, and keeps proxies and reconnection out of the way.
  absl::StatusOr<base::UniqueFd> fd = ipc::ConnectUnix(path, SOCK_STREAM);
  if (!fd.ok()) return ExplainConnectFailure(fd.status(), path);

  RETURN_IF_ERROR(CheckSpareDescriptors(fd->get()));
  // Never undone: after a large message, gRPC's shutdown waits ten seconds for its own poller.
  static std::once_flag started;
  std::call_once(started, grpc_init);

  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetMaxSendMessageSize(kMaxMessageBytes);
  auto stub = std::make_unique<Stub>(
      grpc::CreateCustomInsecureChannelFromFd("npulinkd", fd->release(), arguments));
  return absl::WrapUnique(new Control(std::move(path), std::move(stub)));
}

Control::Control(std::string socket, std::unique_ptr<Stub> stub)
    : socket_(std::move(socket)), stub_(std::move(stub)) {}

Control::~Control() = default;

absl::Status Control::Call(const Message& request, Message& response,
                           std::chrono::milliseconds timeout) const {
  ASSIGN_OR_RETURN(const std::string method, MethodTaking(request));
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  context.set_deadline(gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                                    gpr_time_from_millis(timeout.count(), GPR_TIMESPAN)));
  const auto began = std::chrono::steady_clock::now();
  {
    const base::Lock lock(stub_->mutex);
    if (stub_->cancelled) return absl::CancelledError("the session was closed");
    stub_->calls.insert(&context);
  }
  grpc::Status status;
  const auto call = stub_->generic.PrepareUnaryCall(&context, method, request, &queue);
  call->StartCall();
  call->Finish(&response, &status, &status);
  queue.Shutdown();
  void* tag = nullptr;
  bool ok = false;
  while (queue.Next(&tag, &ok)) {
  }

  {
    const base::Lock lock(stub_->mutex);
    stub_->calls.erase(&context);
  }
  if (status.ok() || context.GetServerTrailingMetadata().contains(kAnsweredKey)) {
    return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
  }
  if (status.error_code() == grpc::StatusCode::DEADLINE_EXCEEDED &&
      std::chrono::steady_clock::now() - began > timeout + kHeldUpAfter) {
    return absl::DeadlineExceededError(absl::StrCat(
        "this process was stopped or held up past the call's ", timeout.count(), " ms"));
  }
  return FromGrpc(status, socket_, method, timeout);
}

void Control::CancelCalls() {
  const base::Lock lock(stub_->mutex);
  stub_->cancelled = true;
  for (grpc::ClientContext* context : stub_->calls) context->TryCancel();
}

absl::Status Control::Watch(const Message& request, Message& response,
                            const std::function<bool()>& on_response) const {
  ASSIGN_OR_RETURN(const std::string method, MethodTaking(request));
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  const auto call = stub_->generic.PrepareCall(&context, method, &queue);
  // One operation at a time, so the tags say nothing.
  void* tag = &queue;
  const auto succeeded = [&] {
    bool ok = false;
    return queue.Next(&tag, &ok) && ok;
  };
  call->StartCall(tag);
  bool open = succeeded();
  if (open) {
    call->WriteLast(request, {}, tag);
    open = succeeded();
  }
  bool wanted = true;
  while (open && wanted) {
    call->Read(&response, tag);
    open = succeeded();
    wanted = !open || on_response();
  }
  if (!wanted) context.TryCancel();
  grpc::Status status;
  call->Finish(&status, tag);
  succeeded();
  return wanted ? FromGrpc(status, socket_, method, {}) : absl::OkStatus();
}

}  // namespace npulink::internal
