#include "daemon/handover/offered_blocks.h"

#include <algorithm>
#include <utility>

#include "proto/base/status_macros.h"

namespace npulink::daemon {

absl::Status ClaimIsOver() { return absl::CancelledError("the claim is over"); }

absl::StatusOr<std::shared_ptr<TransferEnd>> OfferedBlocks::Grant(
    const std::shared_ptr<ChannelAccess>& access, absl::Span<const uint64_t> selection) {
  RETURN_IF_ERROR(CheckHeld());
  ASSIGN_OR_RETURN(Extents extents,
                   table_.Resolve(access->session->space, selection, ready_layers_));
  auto source = std::make_shared<TransferEnd>(std::move(extents), access->session, access);
  source->set_offer(hold_);
  // If End misses this reader, the engine's own check finds the offer revoked.
  const base::Lock lock(mutex_);
  if (readers_.size() == readers_.capacity()) {
    std::erase_if(readers_, [](const Reader& reader) { return reader.end.expired(); });
  }
  readers_.push_back({source, access->path});
  return source;
}

void OfferedBlocks::SetReady(uint32_t layers) {
  ready_layers_ = std::clamp(layers, ready_layers(), table_.layers());
}

void OfferedBlocks::End(const absl::Status& outcome) {
  hold_->Revoke(outcome.ok() ? ClaimIsOver() : outcome);
  hold_->End(outcome);
  const base::Lock lock(mutex_);
  for (const Reader& reader : std::exchange(readers_, {})) {
    const std::shared_ptr<DataPath> path = reader.path.lock();
    if (path != nullptr && !reader.end.expired()) path->Finish(reader.end, hold_->reason());
  }
}

}  // namespace npulink::daemon
