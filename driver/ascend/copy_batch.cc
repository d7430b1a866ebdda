#include "driver/ascend/copy_batch.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "proto/base/status_macros.h"

namespace npulink::driver {
namespace {

// A stream that is slower than this has stalled.
constexpr uint64_t kStreamPatienceMs = 10'000;
constexpr uint64_t kSlowestBytesPerMs = 100'000;

bool IsOnCard(const Span& span) { return Imports::PlaceOf(span.memory).contexts != nullptr; }

bool Continues(const Span& span, const Span& next) {
  return span.memory == next.memory &&
         static_cast<std::byte*>(span.iov_base) + span.iov_len == next.iov_base;
}

Span PartOf(const Span& span, size_t offset, size_t bytes) {
  return {static_cast<std::byte*>(span.iov_base) + offset, bytes, span.memory};
}

}  // namespace

absl::Status CopyBatch::Copy(absl::Span<const Span> to, absl::Span<const Span> from,
                             ArePeers are_peers) {
  std::vector<Move> moves;
  ForEachStretch(to, from, [&](const Span& out, const Span& in) {
    if (!moves.empty() && Continues(moves.back().to, out) && Continues(moves.back().from, in)) {
      moves.back().to.iov_len = moves.back().from.iov_len += in.iov_len;
    } else if (in.iov_len != 0) {
      moves.push_back({out, in});
    }
  });
  absl::Status status = [&] {
    for (const Move& move : moves) {
      ASSIGN_OR_RETURN(const bool direct, IsDirect(move, are_peers));
      RETURN_IF_ERROR(direct ? Start(move) : StartDetour(move));
    }
    return FinishDetours();
  }();
  status.Update(Wait());
  return status;
}

absl::Status CopyBatch::Fill(absl::Span<const Span> to, uint8_t value) {
  absl::Status status = [&] {
    for (const Span& piece : to) {
      if (!IsOnCard(piece)) {
        std::memset(piece.iov_base, value, piece.iov_len);
        continue;
      }
      ASSIGN_OR_RETURN(void* const stream, StreamFor(Imports::PlaceOf(piece.memory)));
      queued_bytes_ += piece.iov_len;
      RETURN_IF_ERROR(acl_.queue_fill(piece.iov_base, piece.iov_len, value, piece.iov_len, stream));
    }
    return absl::OkStatus();
  }();
  status.Update(Wait());
  return status;
}

// A copy that is queued with host memory blocks unless that is pinned.
absl::StatusOr<bool> CopyBatch::IsDirect(const Move& move, ArePeers are_peers) {
  if (IsOnCard(move.to) != IsOnCard(move.from))
    return PinnedPool::Holds(IsOnCard(move.to) ? move.from : move.to);
  const int to = Imports::PlaceOf(move.to.memory).device;
  const int from = Imports::PlaceOf(move.from.memory).device;
  if (to == from) return true;
  const auto [known, is_new] = peers_.try_emplace({to, from});
  if (!is_new) return known->second;
  current_.reset();
  ASSIGN_OR_RETURN(known->second, are_peers(to, from));
  return known->second;
}

absl::Status CopyBatch::Start(const Move& move) {
  const auto& [to, from] = move;
  if (!IsOnCard(to) && !IsOnCard(from)) {
    std::memcpy(to.iov_base, from.iov_base, from.iov_len);
    return absl::OkStatus();
  }
  VendorAcl::CopyKind kind = VendorAcl::kDeviceToHost;
  if (IsOnCard(to)) kind = IsOnCard(from) ? VendorAcl::kDeviceToDevice : VendorAcl::kHostToDevice;
  ASSIGN_OR_RETURN(void* const stream,
                   StreamFor(Imports::PlaceOf((IsOnCard(to) ? to : from).memory)));
  queued_bytes_ += from.iov_len;
  return acl_.queue_copy(to.iov_base, to.iov_len, from.iov_base, from.iov_len, kind, stream);
}

absl::Status CopyBatch::StartDetour(const Move& move) {
  if (!detour_) {
    current_.reset();
    ASSIGN_OR_RETURN(detour_, pinned_.Borrow(PinnedPool::kLargestBuffer));
  }
  const Span& buffer = detour_->span;
  for (size_t done = 0; done < move.from.iov_len;) {
    if (detour_used_ == buffer.iov_len) RETURN_IF_ERROR(FinishDetours());
    const size_t step = std::min(move.from.iov_len - done, buffer.iov_len - detour_used_);
    const Span between = PartOf(buffer, detour_used_, step);
    RETURN_IF_ERROR(Start({between, PartOf(move.from, done, step)}));
    from_detour_.push_back({PartOf(move.to, done, step), between});
    detour_used_ += step;
    done += step;
  }
  return absl::OkStatus();
}

absl::Status CopyBatch::FinishDetours() {
  RETURN_IF_ERROR(Wait());
  for (const Move& move : std::exchange(from_detour_, {})) RETURN_IF_ERROR(Start(move));
  detour_used_ = 0;
  return Wait();
}

absl::StatusOr<void*> CopyBatch::StreamFor(const Imports::Place& place) {
  const Queue queue(contexts_ != nullptr ? contexts_ : place.contexts, place.device);
  if (current_ != queue) RETURN_IF_ERROR(queue.first->Enter(place.device));
  current_ = queue;
  if (!streams_.contains(queue)) {
    ASSIGN_OR_RETURN(void* const stream, queue.first->BorrowStream(place.device));
    streams_[queue] = stream;
  }
  return streams_.at(queue);
}

absl::Status CopyBatch::Wait() {
  const auto patience = static_cast<int32_t>(kStreamPatienceMs +
                                             std::exchange(queued_bytes_, 0) / kSlowestBytesPerMs);
  absl::Status result;
  for (const auto& [queue, stream] : std::exchange(streams_, {})) {
    const auto& [contexts, device] = queue;
    absl::Status status = current_ == queue ? absl::OkStatus() : contexts->Enter(device);
    current_ = queue;
    if (status.ok()) status = acl_.synchronize_stream(stream, patience);
    result.Update(status);
    if (status.ok()) {
      contexts->ReturnStream(device, stream);
    } else {
      // This is the fence. The stream may stay broken, so no later copy gets it.
      acl_.abort_stream(stream).IgnoreError();
      acl_.destroy_stream(stream).IgnoreError();
    }
  }
  return result;
}

}  // namespace npulink::driver
