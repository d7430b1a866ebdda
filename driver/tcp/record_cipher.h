// AES-128-GCM for the records that go one way on a lane.
//
// As in TLS 1.3, a record's nonce is its number, so one that is replayed, dropped or out of order
// fails its check, and the key changes well before GCM's limit on the bytes of one key.

#ifndef NPULINK_DRIVER_TCP_RECORD_CIPHER_H_
#define NPULINK_DRIVER_TCP_RECORD_CIPHER_H_

#include <openssl/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>

#include "driver/tcp/handshake.h"

namespace npulink::driver::tcp {

class RecordCipher {
 public:
  enum class Use : uint8_t { kDecrypt, kEncrypt };

  static constexpr size_t kTagBytes = 16;

  // The secret must serve no other stream of records.
  RecordCipher(const Secret& secret, Use use, uint64_t records_per_key);

  // A record is one Begin, any number of Transform, and one Finish.
  void Begin();
  // `to` and `from` are the same, or do not overlap.
  void Transform(std::byte* to, const std::byte* from, size_t size);
  // Writes the tag, or checks it. After it has returned false, it always does.
  [[nodiscard]] bool Finish(std::byte* tag);

 private:
  struct FreeContext {
    void operator()(EVP_CIPHER_CTX* context) const;
  };

  const Secret secret_;
  const Use use_;
  const uint64_t records_per_key_;
  const std::unique_ptr<EVP_CIPHER_CTX, FreeContext> context_;
  uint64_t records_ = 0;
  bool good_;
};

}  // namespace npulink::driver::tcp

#endif  // NPULINK_DRIVER_TCP_RECORD_CIPHER_H_
