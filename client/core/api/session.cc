#include "npulink/session.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/core/api/private.h"
#include "client/core/base/fork_guard.h"
#include "client/core/session/session_impl.h"
#include "npulink/v1/operator.pb.h"
#include "proto/base/mutex.h"
#include "proto/base/status_macros.h"

namespace npulink {
namespace {

// Beyond any machine, and far from where sums of sizes overflow.
constexpr size_t kLargestAllocation = size_t{1} << 46;

}  // namespace

absl::StatusOr<Session> Session::Attach(const std::string& socket) {
  RETURN_IF_ERROR(internal::CheckNotForked());
  internal::ArmForkGuard();
  ASSIGN_OR_RETURN(auto impl, internal::SessionImpl::Open(socket));
  return Session(std::move(impl));
}

absl::StatusOr<Session> Session::Default() {
  RETURN_IF_ERROR(internal::CheckNotForked());
  // Before the lock is taken, so that no child ever waits for it.
  internal::ArmForkGuard();
  static base::Mutex mutex;
  static const Session* session = nullptr;
  const base::Lock lock(mutex);
  if (session == nullptr) {
    ASSIGN_OR_RETURN(Session attached, Attach());
    session = new Session(std::move(attached));
  }
  return *session;
}

Session::Session(std::shared_ptr<internal::SessionImpl> impl) : impl_(std::move(impl)) {}

const std::vector<DeviceInfo>& Session::devices() const {
  return impl_->connection().devices().list();
}

const std::string& Session::soc_name() const { return impl_->connection().soc_name(); }

struct internal::SessionAccess {
  static const SessionImpl& Of(const Session& session) { return *session.impl_; }
};

absl::Status internal::CheckCallAvailable(const Session& session, const std::string& vendor_call) {
  const auto& refusals = SessionAccess::Of(session).connection().refusals();
  const auto refusal = refusals.find(vendor_call);
  return refusal == refusals.end() ? absl::OkStatus() : absl::UnimplementedError(refusal->second);
}

absl::Status internal::SelectRuntimeDevice(const Session& session, int device) {
  return SessionAccess::Of(session).connection().exporter().SelectDevice(device);
}

std::optional<int> internal::RuntimeDevice(const Session& session) {
  return SessionAccess::Of(session).connection().exporter().CurrentDevice();
}

absl::StatusOr<void*> Session::Allocate(int device, size_t bytes) const {
  RETURN_IF_ERROR(internal::CheckNotForked());
  ASSIGN_OR_RETURN(device, impl_->connection().devices().NodeId(device));
  if (bytes == 0) return absl::InvalidArgumentError("cannot allocate 0 bytes");
  if (bytes > kLargestAllocation) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot allocate ", bytes, " bytes: no device has that much memory"));
  }
  return impl_->resources().Allocate(device, bytes);
}

absl::StatusOr<uint64_t> Session::FreeBytes(int device) const {
  RETURN_IF_ERROR(internal::CheckNotForked());
  ASSIGN_OR_RETURN(device, impl_->connection().devices().NodeId(device));
  ASSIGN_OR_RETURN(const auto daemon, impl_->connection().AwaitDaemon(internal::Clock::now() +
                                                                      internal::kControlTimeout));
  v1::GetStatusResponse status;
  RETURN_IF_ERROR(daemon->control().Call(v1::GetStatusRequest(), status));
  for (const v1::DeviceInfo& known : status.node().devices()) {
    if (known.id() == device) return known.free_bytes();
  }
  return absl::InvalidArgumentError(absl::StrCat("there is no device ", device));
}

absl::Status Session::Free(void* address) const {
  RETURN_IF_ERROR(internal::CheckNotForked());
  return impl_->resources().Free(address);
}

absl::StatusOr<uint64_t> Session::AllocationOf(const void* address, size_t bytes) const {
  RETURN_IF_ERROR(internal::CheckNotForked());
  return impl_->resources().AllocationOf({reinterpret_cast<uintptr_t>(address), bytes});
}

absl::StatusOr<std::vector<ChannelStatus>> Session::AwaitChannels(
    absl::Span<const ChannelId> channels, std::chrono::milliseconds patience) const {
  RETURN_IF_ERROR(internal::CheckNotForked());
  using std::chrono::milliseconds;
  return impl_->channels().Await(channels,
                                 std::clamp(patience, milliseconds(0), milliseconds(UINT32_MAX)));
}

absl::Status Session::CloseChannels(absl::Span<const ChannelId> channels) const {
  RETURN_IF_ERROR(internal::CheckNotForked());
  return impl_->channels().Close(channels);
}

}  // namespace npulink
