#include "daemon/transfer/checksums.h"

#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

#include <memory>

#include "absl/strings/str_cat.h"

namespace npulink::daemon {

uint64_t Digest(absl::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

uint64_t DigestOfRequest(const MessageHeader& header, absl::Span<const uint64_t> selection) {
  return XXH3_64bits_withSeed(selection.data(), selection.size() * sizeof(uint64_t),
                              XXH3_64bits(&header, sizeof(header)));
}

uint64_t Checksums::Of(const driver::Chunk& chunk, const driver::Window& window) {
  XXH3_state_t state;
  XXH3_INITSTATE(&state);
  XXH3_64bits_reset_withSeed(&state, chunk.offset);
  for (const iovec& span : window.spans) XXH3_64bits_update(&state, span.iov_base, span.iov_len);
  return XXH3_64bits_digest(&state);
}

absl::Status Checksums::NoteArrived(const driver::Chunk& chunk, const driver::Window& window) {
  Pair& pair = open_[chunk.offset];
  pair.arrived = Of(chunk, window);
  pair.length = chunk.length;
  return Compare(chunk.offset);
}

absl::Status Checksums::NoteSent(uint64_t offset, uint64_t digest) {
  open_[offset].sent = digest;
  return Compare(offset);
}

absl::Status Checksums::Compare(uint64_t offset) {
  const Pair pair = open_.at(offset);
  if (!pair.sent || !pair.arrived) return absl::OkStatus();
  if (pair.sent != pair.arrived) {
    return Damaged(absl::StrCat("the chunk of ", pair.length, " bytes at offset ", offset));
  }
  open_.erase(offset);
  verified_bytes_ += pair.length;
  return absl::OkStatus();
}

}  // namespace npulink::daemon
