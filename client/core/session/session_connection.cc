#include "client/core/session/session_connection.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <thread>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "driver/registry/exporters.h"
#include "npulink/v1/session.pb.h"
#include "proto/base/text.h"
#include "proto/ipc/descriptors.h"
#include "proto/versions.h"

namespace npulink::internal {
namespace {

constexpr std::chrono::milliseconds kDefaultPatience{3000};
constexpr std::chrono::milliseconds kFirstAttachPause{20};

absl::StatusOr<std::chrono::milliseconds> PatienceFromEnvironment() {
  const char* const text = secure_getenv("NPULINK_WAIT_MS");
  if (text == nullptr || *text == '\0') return kDefaultPatience;
  uint32_t milliseconds = 0;
  if (absl::SimpleAtoi(text, &milliseconds)) return std::chrono::milliseconds(milliseconds);
  return absl::InvalidArgumentError(absl::StrCat("NPULINK_WAIT_MS is '", base::Printable(text),
                                                 "'; give a number of milliseconds"));
}

}  // namespace

absl::StatusOr<std::unique_ptr<SessionConnection>> SessionConnection::Open(
    const std::string& socket, const SharedRing& ring) {
  ASSIGN_OR_RETURN(const uint64_t incarnation, RandomId());
  ASSIGN_OR_RETURN(const std::chrono::milliseconds patience, PatienceFromEnvironment());
  auto connection = absl::WrapUnique(
      new SessionConnection(ipc::ControlSocketPath(socket), ring, incarnation, patience));
  const Deadline deadline = Clock::now() + patience;
  while (true) {
    absl::StatusOr<std::shared_ptr<const DaemonConnection>> daemon =
        DaemonConnection::Connect(connection->socket_);
    if (daemon.ok()) {
      connection->Adopt(*std::move(daemon));
      break;
    }
    if (!absl::IsUnavailable(daemon.status()) || Clock::now() >= deadline) return daemon.status();
    std::this_thread::sleep_for(kFirstAttachPause);
  }
  ASSIGN_OR_RETURN(const v1::AttachResponse response,
                   connection->Attach(*connection->daemon(), /*returning=*/false));
  RETURN_IF_ERROR(connection->Learn(response));
  return connection;
}

SessionConnection::SessionConnection(std::string socket, const SharedRing& ring,
                                     uint64_t incarnation, std::chrono::milliseconds patience)
    : socket_(std::move(socket)), ring_(ring), incarnation_(incarnation), patience_(patience) {}

absl::StatusOr<v1::AttachResponse> SessionConnection::Attach(const DaemonConnection& daemon,
                                                             bool returning) const {
  // Linux has pidfds from 5.3, and a container's profile may forbid them.
  constexpr long kPidfdOpen = 434;
  const base::UniqueFd self(static_cast<int>(syscall(kPidfdOpen, getpid(), 0)));
  std::vector<int> descriptors = {ring_.memory_fd(), ring_.doorbell_fd()};
  if (self.valid()) {
    descriptors.push_back(self.get());
  } else {
    RETURN_IF_ERROR(ipc::LockWhileAlive(ring_.memory_fd()));
  }
  RETURN_IF_ERROR(daemon.SendForAttach(descriptors));

  v1::AttachRequest request;
  request.set_protocol_version(ipc::kClientProtocolVersion);
  request.set_release(std::string(Release()));
  request.set_incarnation(incarnation_);
  // The short name points into the middle of the title that a process such as vLLM's gives itself.
  const absl::string_view title = program_invocation_name;
  request.set_program(base::Printable(title.substr(title.rfind('/') + 1)));
  request.set_returning(returning);
  v1::AttachResponse response;
  RETURN_IF_ERROR(daemon.Call(request, response));
  return response;
}

absl::Status SessionConnection::Learn(const v1::AttachResponse& response) {
  soc_name_ = response.node().soc_name();
  node_address_ = response.node().address();
  refusals_.insert(response.refusals().begin(), response.refusals().end());
  std::vector<DeviceInfo> of_node;
  driver::ExporterOptions options{.importer_id = response.importer_id()};
  for (const v1::DeviceInfo& device : response.node().devices()) {
    of_node.push_back({device.id(), device.physical_id(), device.total_bytes()});
    options.physical_ids[device.id()] = device.physical_id();
  }
  driver_ = response.node().driver();
  ASSIGN_OR_RETURN(exporter_, driver::OpenExporter(driver_, options));
  if (const auto physical_ids = exporter_->PhysicalIds()) {
    devices_ = VisibleDevices::ByPhysicalId(of_node, *physical_ids);
  } else {
    devices_ = {of_node, absl::NullSafeStringView(secure_getenv("ASCEND_RT_VISIBLE_DEVICES"))};
  }
  return absl::OkStatus();
}

std::shared_ptr<const DaemonConnection> SessionConnection::daemon() const {
  const base::Lock lock(mutex_);
  return daemon_;
}

absl::StatusOr<std::shared_ptr<const DaemonConnection>> SessionConnection::AwaitDaemon(
    Deadline deadline) const {
  base::Lock lock(mutex_);
  if (!absence_.reason.ok()) {
    changed_.wait_until(lock, std::min(deadline, absence_.patience_ends), [this] {
      mutex_.AssertHeld();
      return absence_.reason.ok();
    });
    RETURN_IF_ERROR(absence_.reason);
  }
  return daemon_;
}

void SessionConnection::Close() {
  const base::Lock lock(mutex_);
  closed_ = true;
  daemon_->End();
  if (candidate_ != nullptr) candidate_->End();
  changed_.notify_all();
}

bool SessionConnection::closed() const {
  const base::Lock lock(mutex_);
  return closed_;
}

Absence SessionConnection::NoteAbsence(const absl::Status& failure) {
  const base::Lock lock(mutex_);
  if (absence_.reason.ok()) absence_ = {DaemonEnded(socket_), Clock::now() + patience_};
  // That nobody listens there is no news.
  if (!failure.ok() && (candidate_ != nullptr || !absl::IsUnavailable(failure))) {
    absence_.reason = absl::UnavailableError(absl::StrCat(
        "npulinkd at ", socket_,
        " has restarted, and this process keeps trying to attach again: ", failure.message()));
  }
  return absence_;
}

absl::StatusOr<std::shared_ptr<const DaemonConnection>> SessionConnection::Redial() {
  base::Lock lock(mutex_);
  if (const std::shared_ptr<const DaemonConnection> earlier = candidate_) {
    lock.unlock();
    earlier->Leave();
    while (!earlier->HasEnded(kControlTimeout)) {
    }
    lock.lock();
    candidate_ = nullptr;
  }
  if (closed_) return absl::CancelledError("the session was closed");
  ASSIGN_OR_RETURN(const std::shared_ptr<const DaemonConnection> daemon,
                   DaemonConnection::Connect(socket_));
  candidate_ = daemon;
  lock.unlock();

  ASSIGN_OR_RETURN(const v1::AttachResponse response, Attach(*daemon, /*returning=*/true));
  if (response.node().driver() != driver_) {
    return absl::FailedPreconditionError(
        absl::StrCat("its driver is now ", response.node().driver(), ", and was ", driver_));
  }
  exporter_->SetImporter(response.importer_id());
  return daemon;
}

void SessionConnection::Adopt(std::shared_ptr<const DaemonConnection> daemon) {
  const base::Lock lock(mutex_);
  daemon_ = std::move(daemon);
  candidate_ = nullptr;
  absence_ = {};
  changed_.notify_all();
}

void SessionConnection::Rest(std::chrono::milliseconds time) const {
  base::Lock lock(mutex_);
  changed_.wait_for(lock, time, [this] {
    mutex_.AssertHeld();
    return closed_;
  });
}

}  // namespace npulink::internal
