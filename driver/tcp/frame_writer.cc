#include "driver/tcp/frame_writer.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <climits>

namespace npulink::driver::tcp {
namespace {

// Never written, so it takes no memory.
std::array<std::byte, kMaxDataBytes> padding;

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

void FrameWriter::Cancel(uint64_t transfer) {
  replies_.EraseIf([transfer](const Reply& reply) { return reply.chunk.transfer == transfer; });
  if (source_.hold == nullptr || data_header_.transfer != transfer) return;
  // The batch ends with the payload's spans and the verdict.
  const size_t payload_spans = std::min(source_.spans.size(), unsent_.size() - 1);
  for (iovec& span : unsent_.subspan(unsent_.size() - 1 - payload_spans, payload_spans)) {
    span.iov_base = padding.data();
    verdict_.kind = FrameKind::kSpoiled;
  }
  source_ = {};
}

void FrameWriter::StartBatch() {
  batch_.clear();
  if (!control_.empty()) {
    batch_control_ = std::exchange(control_, {});
    batch_.push_back({batch_control_.data(), batch_control_.size()});
  }
  if (!replies_.empty()) {
    auto [chunk, source] = replies_.Pop();
    source_ = std::move(source);
    data_header_ = {FrameKind::kData, chunk.length, chunk.transfer, chunk.offset};
    verdict_ = {.kind = FrameKind::kHeld};
    batch_.push_back({&data_header_, sizeof(data_header_)});
    batch_.insert(batch_.end(), source_.spans.begin(), source_.spans.end());
    batch_.push_back({&verdict_, sizeof(verdict_)});
  }
  unsent_ = absl::MakeSpan(batch_);
}

absl::StatusOr<bool> FrameWriter::Write(int socket) {
  if (unsent_.empty()) StartBatch();
  if (unsent_.empty()) return true;
  const msghdr message{.msg_iov = unsent_.data(),
                       .msg_iovlen = std::min<size_t>(unsent_.size(), IOV_MAX)};
  const ssize_t sent = sendmsg(socket, &message, MSG_NOSIGNAL);
  if (sent < 0 && errno == EAGAIN) return false;
  if (sent < 0) return absl::ErrnoToStatus(errno, "cannot send");
  Consume(unsent_, sent);
  if (unsent_.empty()) {
    source_ = {};
    std::string().swap(batch_control_);
  }
  return true;
}

}  // namespace npulink::driver::tcp
