#include "driver/tcp/frame_writer.h"

#include <array>
#include <utility>

#include "proto/base/status_macros.h"

namespace npulink::driver::tcp {
namespace {

// Never written, so it takes no memory.
std::array<std::byte, kMaxDataBytes> padding;

// A small chunk is copied sooner than confirmed, and tiny pieces sooner than pinned.
bool IsWorthLending(const Chunk& chunk, const Window& source) {
  return source.lendable && chunk.length >= (128 << 10) &&
         chunk.length / source.spans.size() >= (2 << 10);
}

}  // namespace

void FrameWriter::AddControl(const FrameHeader& header) {
  control_.append(reinterpret_cast<const char*>(&header), sizeof(header));
}

void FrameWriter::AddMessage(absl::string_view message) {
  AddControl({.kind = FrameKind::kMessage, .length = static_cast<uint32_t>(message.size())});
  control_.append(message.data(), message.size());
}

void FrameWriter::AddRead(const Chunk& chunk) {
  AddControl({FrameKind::kRead, chunk.length, chunk.transfer, chunk.offset});
}

void FrameWriter::AddData(const Chunk& chunk, Window source) {
  const uint64_t owner = source.owner;
  replies_.Push(owner, {chunk, std::move(source)});
}

void FrameWriter::AddReceipt(uint64_t transfer, uint64_t offset) {
  AddControl({FrameKind::kReceipt, 0, transfer, offset});
}

void FrameWriter::OnReceipt(uint64_t transfer, uint64_t offset) {
  // One for the frame that is still on its way is a lie, and must not free that frame's memory.
  const bool sending =
      !payload_.empty() && data_header_.transfer == transfer && data_header_.offset == offset;
  if (sending || lent_.erase({transfer, offset}) == 0) return;
  AddControl({FrameKind::kConfirmed, 0, transfer, offset});
}

void FrameWriter::Cancel(uint64_t transfer) {
  replies_.EraseIf([transfer](const Reply& reply) { return reply.chunk.transfer == transfer; });
  if (data_header_.transfer == transfer) {
    for (iovec& span : payload_) {
      if (span.iov_len == 0) continue;
      span.iov_base = padding.data();
      verdict_.kind = FrameKind::kSpoiled;
    }
    copied_source_ = nullptr;
  }
  lent_.erase(lent_.lower_bound({transfer, 0}), lent_.upper_bound({transfer, UINT64_MAX}));
}

void FrameWriter::StartBatch(bool may_lend) {
  batch_.clear();
  if (!control_.empty()) {
    batch_control_ = std::exchange(control_, {});
    batch_.push_back({batch_control_.data(), batch_control_.size()});
  }
  unsent_ = absl::MakeSpan(batch_);
  if (replies_.empty()) return;

  auto [chunk, source] = replies_.Pop();
  const bool lends = may_lend && IsWorthLending(chunk, source) && lender_.Works();
  data_header_ = {lends ? FrameKind::kLent : FrameKind::kData, chunk.length, chunk.transfer,
                  chunk.offset};
  verdict_ = {.kind = FrameKind::kHeld};
  batch_.push_back({&data_header_, sizeof(data_header_)});
  const size_t headers = batch_.size();
  batch_.insert(batch_.end(), source.spans.begin(), source.spans.end());
  if (!lends) batch_.push_back({&verdict_, sizeof(verdict_)});
  unsent_ = absl::MakeSpan(batch_);
  payload_ = unsent_.subspan(headers, source.spans.size());
  (lends ? lent_[{chunk.transfer, chunk.offset}] : copied_source_) = std::move(source.hold);
  if (!lends) return;
  unsent_ = unsent_.first(headers);
  unlent_ = payload_;
}

absl::StatusOr<bool> FrameWriter::Write(ByteStream& stream) {
  if (idle(stream)) return true;
  if (between_batches() && stream.flushed()) StartBatch(!stream.encrypted());
  bool has_room = true;
  if (!unsent_.empty() || !stream.flushed()) {
    ASSIGN_OR_RETURN(has_room,
                     stream.Send(unsent_, payload_.data(), !unlent_.empty() || !replies_.empty()));
  }
  if (unsent_.empty() && !between_batches()) {
    ASSIGN_OR_RETURN(has_room, Lend(stream.socket()));
  }
  if (between_batches()) {
    payload_ = {};
    copied_source_ = nullptr;
    std::string().swap(batch_control_);
  }
  return has_room;
}

absl::StatusOr<bool> FrameWriter::Lend(int socket) {
  if (lender_.empty()) lender_.Take(unlent_);
  if (!lender_.empty()) return lender_.Pour(socket, !unlent_.empty() || !replies_.empty());
  // The other end cannot tell a copy from a loan.
  unsent_ = std::exchange(unlent_, {});
  return true;
}

}  // namespace npulink::driver::tcp
