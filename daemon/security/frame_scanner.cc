#include "daemon/security/frame_scanner.h"

#include <algorithm>

namespace npulink::daemon {

std::array<char, 9> Http2Frame::Header() const {
  const auto byte = [](uint32_t value, int index) {
    return static_cast<char>(value >> (8 * index));
  };
  return {byte(length, 2), byte(length, 1), byte(length, 0), byte(type, 0),  byte(flags, 0),
          byte(stream, 3), byte(stream, 2), byte(stream, 1), byte(stream, 0)};
}

void FrameScanner::Scan(absl::string_view bytes,
                        absl::FunctionRef<void(const Http2Frame&, absl::string_view)> visit) {
  while (!bytes.empty()) {
    if (payload_left_ > 0) {
      const size_t part = std::min(payload_left_, bytes.size());
      payload_left_ -= part;
      visit(frame_, bytes.substr(0, part));
      bytes.remove_prefix(part);
      continue;
    }
    header_[header_bytes_++] = bytes.front();
    bytes.remove_prefix(1);
    if (header_bytes_ < header_.size()) continue;
    const auto number = [this](size_t first, size_t count) {
      uint32_t value = 0;
      for (size_t at = first; at < first + count; ++at) value = value << 8 | header_[at];
      return value;
    };
    header_bytes_ = 0;
    frame_ = {number(0, 3), header_[3], header_[4], number(5, 4) & INT32_MAX};
    payload_left_ = frame_.length;
    visit(frame_, {});
  }
}

}  // namespace npulink::daemon
