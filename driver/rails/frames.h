// What the two ends of a multi-rail lane tell each other. Everything is little-endian.

#ifndef NPULINK_DRIVER_RAILS_FRAMES_H_
#define NPULINK_DRIVER_RAILS_FRAMES_H_

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace npulink::driver::rails {

// A message on a rail begins with this.
struct Frame {
  enum class Kind : uint64_t {
    // The multi-rail lane's message number `sequence` follows.
    kMessage = 1,
    // The reads that follow on this rail come after that message, which took another.
    kBarrier = 2,
    kPing = 3,
    kPong = 4,
  };

  Kind kind{};
  uint64_t sequence = 0;
  // The sender has had all messages up to this one.
  uint64_t acknowledged = 0;
};

// A description that goes through the control plane begins with this.
struct Offer {
  uint32_t rail = 0;
  // Counts the lanes that the rail has had. The end that dials moves it on.
  uint32_t epoch = 0;
  // If 1, the lane's own description follows. If 0, the sender has given the lane up.
  uint64_t open = 0;
};

template <typename Header>
std::string Encode(const Header& header, absl::string_view body = {}) {
  std::string bytes;
  bytes.reserve(sizeof(header) + body.size());
  bytes.append(reinterpret_cast<const char*>(&header), sizeof(header));
  return bytes.append(body.data(), body.size());
}

// Leaves the body in `bytes`.
template <typename Header>
std::optional<Header> Take(absl::string_view& bytes) {
  Header header;
  if (bytes.size() < sizeof(header)) return std::nullopt;
  std::memcpy(static_cast<void*>(&header), bytes.data(), sizeof(header));
  bytes.remove_prefix(sizeof(header));
  return header;
}

}  // namespace npulink::driver::rails

#endif  // NPULINK_DRIVER_RAILS_FRAMES_H_
