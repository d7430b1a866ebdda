#include "daemon/transfer/transfer_end.h"

namespace npulink::daemon {

TransferEnd::TransferEnd(Extents extents, std::shared_ptr<SessionResources> session,
                         std::shared_ptr<ChannelAccess> access, Done done)
    : extents_(std::move(extents)),
      session_(std::move(session)),
      access_(std::move(access)),
      done_(std::move(done)) {
  if (access_ != nullptr) ++access_->transfer_ends;
}

TransferEnd::~TransferEnd() {
  if (access_ != nullptr) --access_->transfer_ends;
  if (done_ == nullptr) return;
  done_(ended_ ? std::move(result_) : absl::UnavailableError("the daemon is stopping"));
}

absl::Status TransferEnd::CheckHeld() const {
  if (revoked()) return reason();
  if (access_ != nullptr && access_->revoked()) return access_->reason();
  if (offer_ != nullptr && offer_->revoked()) return offer_->reason();
  return extents_.CheckHeld();
}

bool TransferEnd::LostOnlyOtherEnd() const {
  return !revoked() && access_ != nullptr && access_->revoked() &&
         absl::IsAborted(access_->reason()) && extents_.CheckHeld().ok();
}

void TransferEnd::Submit(uint64_t bytes, driver::Device::Job job) const {
  // A job that runs at once may drop the last hold on this end, and so on its device.
  const std::shared_ptr<driver::Device> device = view_ != nullptr ? view_ : session_->device;
  device->Submit({session_->id, bytes, extents_.opaque()}, std::move(job));
}

}  // namespace npulink::daemon
