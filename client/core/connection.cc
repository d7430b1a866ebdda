#include "client/core/connection.h"

#include <poll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "client/core/threads.h"
#include "npulink/v1/session.pb.h"
#include "proto/ipc/descriptors.h"
#include "proto/ipc/status_macros.h"
#include "proto/ipc/vendor_acl.h"
#include "proto/versions.h"

namespace npulink::internal {
namespace {

// A dying daemon's sockets close one after the other.
constexpr std::chrono::milliseconds kTimeToDie{250};

}  // namespace

absl::StatusOr<uint64_t> RandomId() {
  uint64_t id = 0;
  while (id == 0) {
    if (getrandom(&id, sizeof(id), 0) < 0 && errno != EINTR) {
      return absl::ErrnoToStatus(errno, "cannot get random bytes");
    }
  }
  return id;
}

std::string WireText(const std::string& text) { return absl::CHexEscape(text); }

absl::StatusOr<std::unique_ptr<Connection>> Connection::Open(const std::string& socket,
                                                             const SharedRing& ring,
                                                             uint64_t incarnation) {
  std::unique_ptr<Control> control;
  {
    // gRPC starts its threads here.
    const SignalsBlocked blocked;
    ASSIGN_OR_RETURN(control, Control::Connect(socket));
  }
  absl::StatusOr<ipc::UniqueFd> descriptors =
      ipc::ConnectUnix(ipc::DescriptorSocketPath(control->socket()), SOCK_SEQPACKET);
  if (!descriptors.ok()) {
    const absl::Status& failure = descriptors.status();
    return absl::Status(
        absl::IsNotFound(failure) ? absl::StatusCode::kUnavailable : failure.code(),
        absl::StrCat("cannot reach npulinkd's second socket (", failure.message(),
                     "); a container needs the whole folder of ", control->socket(), " mounted"));
  }
  ASSIGN_OR_RETURN(const uint64_t token, RandomId());
  auto connection =
      absl::WrapUnique(new Connection(std::move(control), *std::move(descriptors), token));
  RETURN_IF_ERROR(connection->Attach(ring, incarnation));
  return connection;
}

Connection::Connection(std::unique_ptr<Control> control, ipc::UniqueFd descriptors, uint64_t token)
    : control_(std::move(control)),
      descriptors_(std::move(descriptors)),
      closed_in_children_(descriptors_.get()),
      token_(token) {}

absl::Status Connection::Attach(const SharedRing& ring, uint64_t incarnation) {
  const ipc::UniqueFd self(static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0)));
  if (!self.valid()) {
    return absl::ErrnoToStatus(errno, "cannot open a pidfd, which needs Linux 5.3 or later");
  }
  RETURN_IF_ERROR(Explain(ipc::SendParcel(descriptors_.get(), token_,
                                          {ring.memory_fd(), ring.doorbell_fd(), self.get()})));

  v1::AttachRequest request;
  request.set_protocol_version(ipc::kClientProtocolVersion);
  request.set_release(std::string(Release()));
  request.set_incarnation(incarnation);
  request.set_program(WireText(program_invocation_short_name));
  v1::AttachResponse response;
  RETURN_IF_ERROR(Call(request, response, kControlTimeout));
  const uint32_t served = response.protocol_version();
  RETURN_IF_ERROR(
      AgreeOnProtocol(
          {"libnpulink", Release(), {ipc::kClientProtocolVersion, ipc::kClientProtocolVersion}},
          {"npulinkd", response.node().version(), {served, served}})
          .status());
  soc_name_ = response.node().soc_name();
  refusals_.insert(response.refusals().begin(), response.refusals().end());
  std::vector<DeviceInfo> of_node;
  for (const v1::DeviceInfo& device : response.node().devices()) {
    of_node.push_back({device.id(), device.physical_id(), device.total_bytes()});
  }
  const std::string& driver = response.node().driver();
  if (driver == ipc::kAscendDriver) {
    refusals_[ipc::kAddressableDevices] =
        "npulinkd drives real devices, whose memory npulink's ACL library cannot reach; link "
        "CANN's ACL, and take the rest from `pkg-config npulink-cann-comm`";
  }
  sharing_ = SharingFor(driver, of_node, response.importer_id());
  if (const auto physical_ids = sharing_->PhysicalIds()) {
    devices_ = VisibleDevices::ByPhysicalId(of_node, *physical_ids);
  } else {
    devices_ = {of_node, absl::NullSafeStringView(secure_getenv("ASCEND_RT_VISIBLE_DEVICES"))};
  }
  return absl::OkStatus();
}

absl::Status Connection::SendSegment(uint64_t id, int memfd) const {
  return Explain(ipc::SendParcel(descriptors_.get(), id, {memfd}));
}

bool Connection::HasEnded(std::chrono::milliseconds patience) const {
  pollfd watch{.fd = descriptors_.get(), .events = POLLRDHUP};
  return poll(&watch, 1, static_cast<int>(patience.count())) > 0;
}

absl::Status Connection::EndedError() const {
  return absl::UnavailableError(
      absl::StrCat("npulinkd at ", control_->socket(),
                   " has ended or dropped this session; see its log, and start this program again "
                   "once the daemon runs"));
}

void Connection::End() const { shutdown(descriptors_.get(), SHUT_RDWR); }

absl::Status Connection::Explain(absl::Status status) const {
  const bool may_be_lost =
      absl::IsUnavailable(status) || absl::IsCancelled(status) || absl::IsUnknown(status);
  return may_be_lost && HasEnded(kTimeToDie) ? EndedError() : std::move(status);
}

}  // namespace npulink::internal
