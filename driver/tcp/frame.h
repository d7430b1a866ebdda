// What a tcp lane puts on its socket: frames, each a little-endian header and maybe a payload.

#ifndef NPULINK_DRIVER_TCP_FRAME_H_
#define NPULINK_DRIVER_TCP_FRAME_H_

#include <cstdint>

namespace npulink::driver::tcp {

// Each frame costs its receiver a few packets of its own, which smaller ones would not pay for.
inline constexpr uint32_t kMaxDataBytes = 1 << 20;

enum class FrameKind : uint32_t {
  kMessage = 1,  // `length` bytes follow.
  kRead = 2,     // Asks for a chunk.
  kData = 3,     // The chunk's bytes follow, and then one of the next two frames.
  kHeld = 4,     // All of them came from the source while it was held.
  kSpoiled = 5,  // The source was taken away half way, and the rest is padding.
  // These stand in place of those three, where the bytes come straight from live pages.
  kLent = 6,       // The chunk's bytes follow.
  kReceipt = 7,    // From the other end, once it has them all.
  kConfirmed = 8,  // The source was held until that receipt came. If it was not, nothing is said.
};

struct FrameHeader {
  FrameKind kind{};
  uint32_t length = 0;
  uint64_t transfer = 0;
  uint64_t offset = 0;
};
static_assert(sizeof(FrameHeader) == 24);

}  // namespace npulink::driver::tcp

#endif  // NPULINK_DRIVER_TCP_FRAME_H_
