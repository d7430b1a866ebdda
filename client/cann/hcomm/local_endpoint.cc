#include "client/cann/hcomm/local_endpoint.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "client/cann/hcomm/address.h"
#include "client/cann/hcomm/calls.h"
#include "proto/base/text.h"

namespace npulink::hcomm {
namespace {

absl::Status CheckProtocol(const EndpointDesc& description) {
  const int location = description.loc.locType;
  if (location != ENDPOINT_LOC_TYPE_DEVICE && location != ENDPOINT_LOC_TYPE_HOST) {
    return absl::InvalidArgumentError(absl::StrCat("there is no locType ", location));
  }
  const bool on_device = location == ENDPOINT_LOC_TYPE_DEVICE;
  absl::Status needs_ub = absl::UnimplementedError(
      "npulink has no UB protocols; use COMM_PROTOCOL_ROCE, or on a device HCCS or PCIE");
  const int protocol = description.protocol;
  switch (protocol) {
    case COMM_PROTOCOL_ROCE:
      return absl::OkStatus();
    case COMM_PROTOCOL_HCCS:
    case COMM_PROTOCOL_PCIE:
      if (on_device) return absl::OkStatus();
      break;
    case COMM_PROTOCOL_UB_CTP:
    case COMM_PROTOCOL_UBC_TP:
      return needs_ub;
    case COMM_PROTOCOL_UB_MEM:
    case COMM_PROTOCOL_UBOE:
    case COMM_PROTOCOL_UB_RTP:
      if (on_device) return needs_ub;
      break;
    default:
      break;
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "an endpoint on ", on_device ? "a device" : "the host", " cannot have protocol ", protocol));
}

absl::StatusOr<std::chrono::milliseconds> SecondsIn(const char* variable, uint32_t fallback,
                                                    uint32_t least, uint32_t most) {
  const char* const text = secure_getenv(variable);
  uint32_t seconds = fallback;
  if (text != nullptr && *text != '\0' &&
      (!absl::SimpleAtoi(text, &seconds) || seconds < least || seconds > most)) {
    return absl::InvalidArgumentError(absl::StrCat(variable, " is \"", base::Printable(text),
                                                   "\", not ", least, " to ", most, " seconds"));
  }
  return seconds == 0 ? kForever : std::chrono::seconds(seconds);
}

}  // namespace

absl::StatusOr<std::shared_ptr<LocalEndpoint>> LocalEndpoint::Create(
    const EndpointDesc& description) {
  RETURN_IF_ERROR(CheckProtocol(description));
  Timeouts timeouts{};
  ASSIGN_OR_RETURN(timeouts.connect, SecondsIn("HCCL_CONNECT_TIMEOUT", 120, 1, 7200));
  ASSIGN_OR_RETURN(timeouts.execute, SecondsIn("HCCL_EXEC_TIMEOUT", 1836, 0, INT32_MAX));
  ASSIGN_OR_RETURN(const Session session, Attached());
  ASSIGN_OR_RETURN(const int current, CallersDevice());
  RETURN_IF_ERROR(Address::Of(description, session).status());
  const int device = DeviceOf(description, session).value_or(current);
  ASSIGN_OR_RETURN(auto native, Endpoint::Open(session, {.device = device}));
  return std::shared_ptr<LocalEndpoint>(
      new LocalEndpoint(session, description, device, timeouts, std::move(native)));
}

LocalEndpoint::LocalEndpoint(Session session, const EndpointDesc& description, int device,
                             Timeouts timeouts, std::unique_ptr<Endpoint> native)
    : session_(std::move(session)),
      description_(description),
      device_(device),
      timeouts_(timeouts),
      native_(std::move(native)),
      memory_(*native_, description) {}

// The port is only a part of keys. The kernel keeps it unique while a socket is bound to it, and
// nothing listens there.
absl::StatusOr<uint16_t> LocalEndpoint::ListenPort() {
  const base::Lock lock(mutex_);
  if (port_holder_.valid()) return port_;
  base::UniqueFd holder(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof(address);
  if (!holder.valid() || bind(holder.get(), generic, length) < 0 ||
      getsockname(holder.get(), generic, &length) < 0) {
    return Refusal(HCCL_E_SYSCALL,
                   "cannot reserve a port: " + std::generic_category().message(errno));
  }
  port_holder_ = std::move(holder);
  port_ = ntohs(address.sin_port);
  return port_;
}

absl::StatusOr<Stream> LocalEndpoint::BorrowStream() {
  const base::Lock lock(mutex_);
  if (!context_) {
    ASSIGN_OR_RETURN(context_, Context::Create(session_, device_));
  }
  if (idle_streams_.empty()) return context_->CreateStream();
  Stream stream = std::move(idle_streams_.back());
  idle_streams_.pop_back();
  return stream;
}

void LocalEndpoint::ReturnStream(Stream idle) {
  const base::Lock lock(mutex_);
  idle_streams_.push_back(std::move(idle));
}

}  // namespace npulink::hcomm
