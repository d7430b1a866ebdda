#include "daemon/transfer/side.h"

#include <algorithm>
#include <vector>

#include "proto/ipc/ring.h"
#include "proto/ipc/status_macros.h"

namespace npulink::daemon {
namespace {

// Keeps a chunk of tiny pieces from taking a long turn.
constexpr uint64_t kPiecesPerChunk = 4096;
// Absorbing a chunk runs on the loop.
constexpr uint32_t kAbsorbedChunkBytes = 64 << 10;

}  // namespace

Side::~Side() {
  if (done_ == nullptr) return;
  done_(ended_ ? std::move(result_) : absl::UnavailableError("the daemon is stopping"));
}

absl::Status Side::CheckHeld() const {
  if (revoked()) return reason();
  if (conduit_ != nullptr && conduit_->revoked()) return conduit_->reason();
  if (offer_ != nullptr && offer_->revoked()) return offer_->reason();
  return extents_.CheckHeld();
}

bool Side::LostOnlyOtherEnd() const {
  return !revoked() && conduit_ != nullptr && conduit_->revoked() &&
         absl::IsAborted(conduit_->reason()) && extents_.CheckHeld().ok();
}

uint32_t Side::ChunkBytes(uint32_t least, uint32_t most) const {
  if (absorbs()) return std::min(most, kAbsorbedChunkBytes);
  const uint64_t limit = extents_.staged() ? std::min(most, ipc::kStagingSlotBytes) : most;
  const uint64_t piece = std::min(limit, extents_.size() / extents_.pieces());
  return std::min(std::max<uint64_t>(piece * kPiecesPerChunk, least), limit);
}

driver::Window Side::WindowOn(const std::shared_ptr<Side>& side, const driver::Chunk& chunk) {
  driver::Window window{.owner = side->memory_->owner};
  window.deadline = side->deadline_;
  if (side->absorbs()) {
    const auto scratch = std::make_shared<std::vector<std::byte>>(chunk.length);
    window.spans = {{scratch->data(), scratch->size()}};
    window.hold = scratch;
    return window;
  }
  const Extents& extents = side->extents_;
  window.hold = side;
  window.lendable = true;
  window.device = side->device_.get();
  window.spans.reserve(chunk.length / (extents.size() / extents.pieces()) + 2);
  extents.Slice(chunk.offset, chunk.length, SIZE_MAX, window.spans);
  return window;
}

absl::Status Side::Absorb(const driver::Chunk& chunk, const driver::Window& window) const {
  if (!absorbs()) return absl::OkStatus();
  const driver::Spans place = PlaceOf(chunk);
  if (!reduction_) return device().Copy(place, window.spans);
  // Only the device back end may touch the destination.
  std::vector<std::byte> held(chunk.length);
  const iovec copy{held.data(), held.size()};
  const std::lock_guard lock(memory_->update_mutex);
  RETURN_IF_ERROR(device().Copy({copy}, place));
  reduction_->Apply(absl::MakeSpan(held),
                    {static_cast<const std::byte*>(window.spans[0].iov_base), chunk.length});
  return device().Copy(place, {copy});
}

driver::Spans Side::PlaceOf(const driver::Chunk& chunk) const {
  driver::Spans place;
  extents_.Slice(chunk.offset, chunk.length, SIZE_MAX, place);
  return place;
}

absl::StatusOr<driver::Window> Side::EmptyBuffer(const driver::Chunk& chunk) const {
  ASSIGN_OR_RETURN(const auto buffer, device().BorrowHostBuffer(chunk.length));
  return driver::Window{{{buffer.get(), chunk.length}}, memory_->owner, buffer};
}

void Side::FillBuffer(std::shared_ptr<Side> side, const driver::Chunk& chunk, Bounced done) {
  const ClientMemory& memory = side->memory();
  auto job = [side = std::move(side), chunk, done = std::move(done)]() mutable {
    if (side->ended()) return;
    absl::StatusOr<driver::Window> buffer = side->EmptyBuffer(chunk);
    if (!buffer.ok()) return done(buffer.status());
    const absl::Status copied = side->device().Copy(buffer->spans, side->PlaceOf(chunk));
    copied.ok() ? done(std::move(buffer)) : done(copied);
  };
  memory.workers->Submit(memory.owner, std::move(job));
}

void Side::DrainBuffer(std::shared_ptr<Side> side, const driver::Chunk& chunk,
                       driver::Window buffer, Bounced done) {
  const ClientMemory& memory = side->memory();
  auto job = [side = std::move(side), chunk, buffer = std::move(buffer),
              done = std::move(done)]() mutable {
    if (side->ended() || driver::Clock::now() >= side->deadline_) return;
    const absl::Status copied = side->device().Copy(side->PlaceOf(chunk), buffer.spans);
    copied.ok() ? done(std::move(buffer)) : done(copied);
  };
  memory.workers->Submit(memory.owner, std::move(job));
}

}  // namespace npulink::daemon
