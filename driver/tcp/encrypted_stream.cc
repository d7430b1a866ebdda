#include "driver/tcp/encrypted_stream.h"

#include <algorithm>
#include <cstring>

#include "driver/spans.h"
#include "proto/base/status_macros.h"

namespace npulink::driver::tcp {
namespace {

constexpr size_t kRecordOverhead = sizeof(RecordHeader) + RecordCipher::kTagBytes;
// It is small enough to stay in the cache between the cipher and the socket.
constexpr size_t kBufferBytes = 4 * (kMaxRecordBytes + kRecordOverhead) + (8 << 10);
// So few bytes are copied sooner than a further record is begun.
constexpr size_t kSmallSendBytes = 8 << 10;

absl::Status DamagedRecord() {
  return absl::UnauthenticatedError(
      "a record failed its check, so the network has damaged or altered it");
}

// Fills a list of spans from front to back.
class Filler {
 public:
  explicit Filler(absl::Span<const iovec> spans) : spans_(spans), room_(SizeOf(spans)) {}

  size_t room() const { return room_; }

  // Calls `move(to, from, size)` for each stretch. The bytes must fit.
  template <typename Move>
  void Fill(absl::Span<const std::byte> bytes, Move move) {
    room_ -= bytes.size();
    while (!bytes.empty()) {
      const iovec& span = spans_.front();
      const size_t size = std::min(bytes.size(), span.iov_len - offset_);
      move(static_cast<std::byte*>(span.iov_base) + offset_, bytes.data(), size);
      bytes.remove_prefix(size);
      offset_ += size;
      if (offset_ < span.iov_len) continue;
      spans_.remove_prefix(1);
      offset_ = 0;
    }
  }

 private:
  absl::Span<const iovec> spans_;
  size_t offset_ = 0;
  size_t room_;
};

}  // namespace

EncryptedStream::EncryptedStream(int socket, const Secret& secret, bool dials,
                                 uint64_t records_per_key)
    : ByteStream(socket),
      encryption_(Derive(secret, "records", dials), RecordCipher::Use::kEncrypt, records_per_key),
      decryption_(Derive(secret, "records", !dials), RecordCipher::Use::kDecrypt, records_per_key),
      outgoing_(new std::byte[kBufferBytes]),
      incoming_(new std::byte[kBufferBytes]),
      undecrypted_(incoming_.get(), 0) {}

absl::StatusOr<size_t> EncryptedStream::NextLength() const {
  RecordHeader header;
  if (undecrypted_.size() < sizeof(header)) return 0;
  std::memcpy(static_cast<void*>(&header), undecrypted_.data(), sizeof(header));
  if (header.length == 0 || header.length > kMaxRecordBytes ||
      header.inverse_length != ~header.length) {
    return DamagedRecord();
  }
  return undecrypted_.size() < header.length + kRecordOverhead ? 0 : header.length;
}

absl::StatusOr<bool> EncryptedStream::Refill() {
  const size_t kept = undecrypted_.size();
  if (undecrypted_.data() != incoming_.get()) {
    std::memmove(incoming_.get(), undecrypted_.data(), kept);
  }
  ASSIGN_OR_RETURN(const Received received,
                   ByteStream::Receive({{&incoming_[kept], kBufferBytes - kept}}));
  undecrypted_ = {incoming_.get(), kept + received.bytes};
  return received.maybe_more;
}

absl::StatusOr<ByteStream::Received> EncryptedStream::Receive(absl::Span<const iovec> room) {
  ASSIGN_OR_RETURN(size_t length, NextLength());
  bool more_in_socket = true;
  if (length == 0 && undelivered_.empty()) {
    ASSIGN_OR_RETURN(more_in_socket, Refill());
    ASSIGN_OR_RETURN(length, NextLength());
  }

  Filler filler(room);
  const size_t all_room = filler.room();
  const auto decrypt = [this](std::byte* to, const std::byte* from, size_t size) {
    decryption_.Transform(to, from, size);
  };
  // A record that does not fit is left for the next call, which may bring its destination.
  while (undelivered_.empty() && length > 0 &&
         (length <= filler.room() || filler.room() == all_room)) {
    const absl::Span<std::byte> text = undecrypted_.subspan(sizeof(RecordHeader), length);
    undecrypted_.remove_prefix(length + kRecordOverhead);
    decryption_.Begin();
    if (length <= filler.room()) {
      filler.Fill(text, decrypt);
    } else {
      decrypt(text.data(), text.data(), length);
      undelivered_ = text;
    }
    if (!decryption_.Finish(text.end())) {
      undelivered_ = {};
      return DamagedRecord();
    }
    ASSIGN_OR_RETURN(length, NextLength());
  }
  const absl::Span<const std::byte> part = undelivered_.subspan(0, filler.room());
  filler.Fill(part, std::memcpy);
  undelivered_.remove_prefix(part.size());
  return Received{all_room - filler.room(), more_in_socket || length > 0 || !undelivered_.empty()};
}

absl::Status EncryptedStream::Encrypt(absl::Span<iovec>& spans, const iovec* payload) {
  if (SizeOf(spans) <= kSmallSendBytes) payload = nullptr;
  size_t used = 0;
  while (!spans.empty() && used + kRecordOverhead < kBufferBytes) {
    std::byte* const text = &outgoing_[used + sizeof(RecordHeader)];
    const size_t most = std::min<size_t>(kMaxRecordBytes, kBufferBytes - used - kRecordOverhead);
    uint32_t length = 0;
    encryption_.Begin();
    do {
      const size_t size = std::min(most - length, spans.front().iov_len);
      encryption_.Transform(text + length, static_cast<std::byte*>(spans.front().iov_base), size);
      length += size;
      size == 0 ? spans.remove_prefix(1) : Consume(spans, size);
    } while (!spans.empty() && length < most && spans.data() != payload);
    if (!encryption_.Finish(text + length)) return absl::InternalError("cannot encrypt");
    const RecordHeader header{length};
    std::memcpy(&outgoing_[used], &header, sizeof(header));
    used += length + kRecordOverhead;
  }
  unsent_ = {outgoing_.get(), used};
  return absl::OkStatus();
}

absl::StatusOr<bool> EncryptedStream::Send(absl::Span<iovec>& spans, const iovec* payload,
                                           bool more) {
  if (flushed()) RETURN_IF_ERROR(Encrypt(spans, payload));
  absl::Span<iovec> records(&unsent_, 1);
  return ByteStream::Send(records, nullptr, more || !spans.empty());
}

}  // namespace npulink::driver::tcp
