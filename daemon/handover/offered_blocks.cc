#include "daemon/handover/offered_blocks.h"

#include <algorithm>
#include <utility>

#include "daemon/handover/claim_plan.h"
#include "proto/base/status_macros.h"

namespace npulink::daemon {

absl::Status ClaimIsOver() { return absl::CancelledError("the claim is over"); }

OfferedBlocks::OfferedBlocks(const v1::OfferTerms& terms, BlockTable table,
                             std::shared_ptr<TransferEnd> hold, std::shared_ptr<HandOver> record)
    : endpoint_(table.endpoint()),
      hold_(std::move(hold)),
      record_(std::move(record)),
      table_(std::move(table)) {
  for (int index = 0; index < table_.layouts().size(); ++index) {
    v1::OfferState::Cache& cache = *state_.add_caches();
    *cache.mutable_layout() = table_.layouts()[index];
    cache.set_begin(table_.begin(index));
    cache.set_settled(table_.begin(index));
    cache.set_end(table_.end(index));
  }
  state_.set_ready_layers(terms.ready_layers());
  state_.set_growing(terms.growing());
  state_.set_payload(terms.payload());
}

std::string OfferedBlocks::State() const {
  const base::Lock lock(mutex_);
  return state_.SerializeAsString();
}

std::string OfferedBlocks::Unready() const {
  const base::Lock lock(mutex_);
  const auto is_ready = [ready = state_.ready_layers()](const v1::KvLayout& layout) {
    return layout.layers() <= ready;
  };
  return !state_.growing() && std::ranges::all_of(table_.layouts(), is_ready) ? ""
                                                                              : AwaitedOf(state_);
}

absl::StatusOr<std::shared_ptr<TransferEnd>> OfferedBlocks::Grant(
    const std::shared_ptr<ChannelAccess>& access, absl::Span<const uint64_t> selection) {
  RETURN_IF_ERROR(CheckHeld());
  const base::Lock lock(mutex_);
  ASSIGN_OR_RETURN(Extents extents, table_.Resolve(access->session->space, selection, &state_));
  auto source = std::make_shared<TransferEnd>(std::move(extents), access->session, access);
  source->set_offer(hold_);
  // If End misses this reader, the engine's own check finds the offer revoked.
  if (readers_.size() == readers_.capacity()) {
    std::erase_if(readers_, [](const Reader& reader) { return reader.end.expired(); });
  }
  readers_.push_back({source, access->path});
  return source;
}

absl::StatusOr<bool> OfferedBlocks::Advance(const v1::Call::Advance& advance) {
  const base::Lock lock(mutex_);
  const bool grows = !advance.more().empty();
  const bool finishes = advance.end_case() == v1::Call::Advance::kPayload;
  if (((grows || finishes) && !state_.growing()) ||
      (grows && advance.more_size() != state_.caches_size())) {
    return absl::InvalidArgumentError("the offer cannot grow in that way");
  }
  RETURN_IF_ERROR(kv::CheckPayload(advance.payload()));
  for (int index = 0; index < advance.more_size(); ++index) {
    RETURN_IF_ERROR(table_.Append(index, advance.more(index).indices()));
    v1::OfferState::Cache& cache = *state_.mutable_caches(index);
    cache.set_settled(cache.end());
    cache.set_end(table_.end(index));
  }
  if (grows) table_.Describe(record_->info);
  const bool readier = grows || advance.layers() > state_.ready_layers();
  if (readier) state_.set_ready_layers(advance.layers());
  if (finishes) {
    state_.set_growing(false);
    state_.set_payload(advance.payload());
  }
  return readier || finishes;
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
