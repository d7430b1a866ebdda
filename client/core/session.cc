#include "npulink/session.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/core/attachment.h"
#include "client/core/fork_guard.h"
#include "client/core/offered_calls.h"
#include "proto/ipc/status_macros.h"

namespace npulink {
namespace {

// Beyond any machine, and far from where sums of sizes overflow.
constexpr size_t kLargestAllocation = size_t{1} << 46;

}  // namespace

absl::StatusOr<Session> Session::Attach(const std::string& socket) {
  RETURN_IF_ERROR(internal::CheckNotForked());
  internal::ArmForkGuard();
  ASSIGN_OR_RETURN(auto attachment, internal::Attachment::Open(socket));
  return Session(std::move(attachment));
}

absl::StatusOr<Session> Session::Default() {
  RETURN_IF_ERROR(internal::CheckNotForked());
  // Before the lock is taken, so that no child ever waits for it.
  internal::ArmForkGuard();
  static std::mutex mutex;
  static const Session* session = nullptr;
  const std::lock_guard lock(mutex);
  if (session == nullptr) {
    ASSIGN_OR_RETURN(Session attached, Attach());
    session = new Session(std::move(attached));
  }
  return *session;
}

Session::Session(std::shared_ptr<internal::Attachment> attachment)
    : attachment_(std::move(attachment)) {}

const std::vector<DeviceInfo>& Session::devices() const {
  return attachment_->connection().devices().list();
}

const std::string& Session::soc_name() const { return attachment_->connection().soc_name(); }

struct internal::SessionAccess {
  static const Attachment& Of(const Session& session) { return *session.attachment_; }
};

absl::Status internal::CheckOffered(const Session& session, const std::string& vendor_call) {
  const auto& refusals = SessionAccess::Of(session).connection().refusals();
  const auto refusal = refusals.find(vendor_call);
  return refusal == refusals.end() ? absl::OkStatus() : absl::UnimplementedError(refusal->second);
}

absl::StatusOr<void*> Session::Allocate(int device, size_t bytes) const {
  RETURN_IF_ERROR(internal::CheckNotForked());
  ASSIGN_OR_RETURN(device, attachment_->connection().devices().NodeId(device));
  if (bytes == 0) return absl::InvalidArgumentError("cannot allocate 0 bytes");
  if (bytes > kLargestAllocation) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot allocate ", bytes, " bytes: no device has that much memory"));
  }
  return attachment_->objects().Allocate(device, bytes);
}

absl::Status Session::Free(void* address) const {
  RETURN_IF_ERROR(internal::CheckNotForked());
  return attachment_->objects().Free(address);
}

absl::StatusOr<uint64_t> Session::AllocationOf(const void* address, size_t bytes) const {
  RETURN_IF_ERROR(internal::CheckNotForked());
  return attachment_->objects().AllocationOf({reinterpret_cast<uintptr_t>(address), bytes});
}

absl::StatusOr<std::vector<ChannelStatus>> Session::AwaitChannels(
    absl::Span<const ChannelId> channels, std::chrono::milliseconds patience) const {
  RETURN_IF_ERROR(internal::CheckNotForked());
  using std::chrono::milliseconds;
  return attachment_->channels().Await(
      channels, std::clamp(patience, milliseconds(0), milliseconds(UINT32_MAX)));
}

absl::Status Session::CloseChannels(absl::Span<const ChannelId> channels) const {
  RETURN_IF_ERROR(internal::CheckNotForked());
  return attachment_->channels().Close(channels);
}

}  // namespace npulink
