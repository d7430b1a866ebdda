// A lane's bytes as encrypted and authenticated records: a header, the ciphertext, and its tag.
//
// A chunk begins a record, so it is encrypted straight from its source and decrypted straight into
// its destination. No byte is reported as received before its record has passed the check.

#ifndef NPULINK_DRIVER_TCP_ENCRYPTED_STREAM_H_
#define NPULINK_DRIVER_TCP_ENCRYPTED_STREAM_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "driver/tcp/byte_stream.h"
#include "driver/tcp/record_cipher.h"

namespace npulink::driver::tcp {

inline constexpr uint32_t kMaxRecordBytes = (64 << 10) + 64;

struct RecordHeader {
  uint32_t length = 0;
  // Without it, a damaged length would show only when that many bytes had come.
  uint32_t inverse_length = ~length;
};

class EncryptedStream final : public ByteStream {
 public:
  // That is 64 GiB at most.
  static constexpr uint64_t kRecordsPerKey = 1 << 20;

  // Both ends have the lane's secret, and exactly one `dials`.
  EncryptedStream(int socket, const Secret& secret, bool dials,
                  uint64_t records_per_key = kRecordsPerKey);

  absl::StatusOr<Received> Receive(absl::Span<const iovec> room) override;
  absl::StatusOr<bool> Send(absl::Span<iovec>& spans, const iovec* payload, bool more) override;
  bool flushed() const override { return unsent_.iov_len == 0; }
  bool encrypted() const override { return true; }

 private:
  // The length of the next record, or 0 if it has not come whole.
  absl::StatusOr<size_t> NextLength() const;
  // Reads from the socket, and says whether there may be more.
  absl::StatusOr<bool> Refill();
  absl::Status Encrypt(absl::Span<iovec>& spans, const iovec* payload);

  RecordCipher encryption_;
  RecordCipher decryption_;
  // NOLINTBEGIN(*-avoid-c-arrays): pages that are never touched take no memory.
  const std::unique_ptr<std::byte[]> outgoing_;
  const std::unique_ptr<std::byte[]> incoming_;
  // NOLINTEND(*-avoid-c-arrays)
  // These are parts of the two buffers.
  iovec unsent_{};
  absl::Span<std::byte> undecrypted_;
  absl::Span<const std::byte> undelivered_;
};

}  // namespace npulink::driver::tcp

#endif  // NPULINK_DRIVER_TCP_ENCRYPTED_STREAM_H_
