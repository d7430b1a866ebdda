#include "driver/tcp/frame_reader.h"

#include <cstring>

#include "proto/base/status_macros.h"

namespace npulink::driver::tcp {
namespace {

bool MayFollow(FrameKind previous, const FrameHeader& header) {
  if (previous == FrameKind::kData) {
    return (header.kind == FrameKind::kHeld || header.kind == FrameKind::kSpoiled) &&
           header.length == 0;
  }
  if (header.kind == FrameKind::kMessage) return header.length <= kMaxMessageBytes;
  if (header.kind == FrameKind::kReceipt || header.kind == FrameKind::kConfirmed) {
    return header.length == 0;
  }
  return (header.kind == FrameKind::kRead || header.kind == FrameKind::kData ||
          header.kind == FrameKind::kLent) &&
         header.length > 0 && header.length <= kMaxDataBytes;
}

absl::Status MalformedFrame() { return absl::InternalError("the peer sent a malformed frame"); }

}  // namespace

void FrameReader::Expect(const Chunk& chunk, Window destination) {
  expected_[{chunk.transfer, chunk.offset}] = {chunk.length, std::move(destination)};
}

void FrameReader::Cancel(uint64_t transfer) {
  for (auto* chunks : {&expected_, &unconfirmed_}) {
    chunks->erase(chunks->lower_bound({transfer, 0}), chunks->upper_bound({transfer, UINT64_MAX}));
  }
  if (destination_.hold != nullptr && frame_.transfer == transfer) DiscardPayload();
}

void FrameReader::DiscardPayload() {
  scratch_.resize(kMaxDataBytes);
  payload_.assign(1, {scratch_.data(), payload_left_});
  unfilled_ = absl::MakeSpan(payload_);
  destination_ = {};
}

absl::StatusOr<bool> FrameReader::Read(ByteStream& stream) {
  // After a payload, take only the verdict and the next header, so that the next payload can go
  // straight to its place too. The inbox is empty while a payload is incomplete.
  const size_t room = payload_left_ > 0 ? 2 * sizeof(FrameHeader) : inbox_.size() - inbox_size_;
  const iovec inbox{inbox_.data() + inbox_size_, room};
  absl::StatusOr<ByteStream::Received> received;
  if (payload_left_ == 0) {
    received = stream.Receive({inbox});
  } else {
    const size_t first = unfilled_.data() - payload_.data();
    payload_.push_back(inbox);
    received = stream.Receive(absl::MakeSpan(payload_).subspan(first));
    payload_.pop_back();
    unfilled_ = absl::MakeSpan(payload_).subspan(first);
  }
  RETURN_IF_ERROR(received.status());

  const auto [bytes, maybe_more] = *received;
  const size_t of_payload = std::min(bytes, payload_left_);
  inbox_size_ += bytes - of_payload;
  if (of_payload > 0) AdvancePayload(of_payload);
  RETURN_IF_ERROR(ParseInbox());
  return maybe_more;
}

absl::Status FrameReader::ParseInbox() {
  size_t at = 0;
  while (at < inbox_size_) {
    if (payload_left_ > 0) {
      const iovec buffered{&inbox_[at], std::min(inbox_size_ - at, payload_left_)};
      CopySpans(unfilled_, std::array{buffered});
      at += buffered.iov_len;
      AdvancePayload(buffered.iov_len);
    } else if (inbox_size_ - at >= sizeof(FrameHeader)) {
      FrameHeader header;
      std::memcpy(static_cast<void*>(&header), &inbox_[at], sizeof(header));
      at += sizeof(header);
      RETURN_IF_ERROR(BeginFrame(header));
    } else {
      break;
    }
  }
  inbox_size_ -= at;
  std::memmove(inbox_.data(), inbox_.data() + at, inbox_size_);
  return absl::OkStatus();
}

void FrameReader::AdvancePayload(size_t bytes) {
  Consume(unfilled_, bytes);
  payload_left_ -= bytes;
  if (payload_left_ > 0) return;
  if (frame_.kind == FrameKind::kMessage) {
    listener_.OnMessage(message_);
    std::string().swap(message_);
  } else if (frame_.kind == FrameKind::kLent) {
    writer_.AddReceipt(frame_.transfer, frame_.offset);
    if (destination_.hold == nullptr) return;
    unconfirmed_[{frame_.transfer, frame_.offset}] = {frame_.length,
                                                      std::exchange(destination_, {})};
  }
}

absl::Status FrameReader::BeginFrame(const FrameHeader& header) {
  if (!MayFollow(frame_.kind, header)) return MalformedFrame();
  const FrameHeader previous = std::exchange(frame_, header);
  switch (header.kind) {
    case FrameKind::kMessage:
      if (header.length == 0) listener_.OnMessage("");
      message_.resize(header.length);
      payload_left_ = header.length;
      payload_.assign(1, {message_.data(), message_.size()});
      unfilled_ = absl::MakeSpan(payload_);
      return absl::OkStatus();
    case FrameKind::kRead:
      listener_.OnRead({header.transfer, header.offset, header.length});
      return absl::OkStatus();
    case FrameKind::kReceipt:
      writer_.OnReceipt(header.transfer, header.offset);
      return absl::OkStatus();

    case FrameKind::kConfirmed:
      if (auto chunk = unconfirmed_.extract({header.transfer, header.offset})) {
        listener_.OnArrived({header.transfer, header.offset, chunk.mapped().length},
                            std::move(chunk.mapped().destination), absl::OkStatus());
      }
      return absl::OkStatus();

    case FrameKind::kLent:
    case FrameKind::kData: {
      payload_left_ = header.length;
      auto expected = expected_.extract({header.transfer, header.offset});
      // The loop that cancels a late chunk may be another than this one.
      if (expected.empty() || Clock::now() >= expected.mapped().destination.deadline) {
        DiscardPayload();
        return absl::OkStatus();
      }
      if (expected.mapped().length != header.length) break;
      destination_ = std::move(expected.mapped().destination);
      payload_.assign(destination_.spans.begin(), destination_.spans.end());
      unfilled_ = absl::MakeSpan(payload_);
      return absl::OkStatus();
    }
    case FrameKind::kHeld:
    case FrameKind::kSpoiled: {
      Window destination = std::exchange(destination_, {});
      if (destination.hold != nullptr && header.kind == FrameKind::kHeld) {
        listener_.OnArrived({previous.transfer, previous.offset, previous.length},
                            std::move(destination), absl::OkStatus());
      }
      return absl::OkStatus();
    }
  }
  return MalformedFrame();
}

}  // namespace npulink::driver::tcp
