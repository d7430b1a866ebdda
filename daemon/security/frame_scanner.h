// Follows the frames of HTTP/2 (RFC 9113) in one direction of a connection.

#ifndef NPULINK_DAEMON_SECURITY_FRAME_SCANNER_H_
#define NPULINK_DAEMON_SECURITY_FRAME_SCANNER_H_

#include <array>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"

namespace npulink::daemon {

struct Http2Frame {
  static constexpr uint8_t kHeaders = 1;
  static constexpr uint8_t kReset = 3;
  static constexpr uint8_t kContinuation = 9;
  static constexpr uint8_t kEndStream = 1;
  static constexpr uint8_t kEndHeaders = 4;

  std::array<char, 9> Header() const;

  uint32_t length = 0;
  uint8_t type = 0;
  uint8_t flags = 0;
  uint32_t stream = 0;
};

class FrameScanner {
 public:
  // A client begins with "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", which counts as a payload.
  static constexpr size_t kClientPrefaceBytes = 24;

  explicit FrameScanner(size_t preface_bytes) : payload_left_(preface_bytes) {}

  // Calls `visit` after each header, with no bytes, and then for each part of its payload.
  void Scan(absl::string_view bytes,
            absl::FunctionRef<void(const Http2Frame&, absl::string_view)> visit);
  // During a visit, this says whether it is the frame's last.
  bool frame_is_whole() const { return payload_left_ == 0; }

 private:
  std::array<uint8_t, 9> header_{};
  size_t header_bytes_ = 0;
  Http2Frame frame_;
  size_t payload_left_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_SECURITY_FRAME_SCANNER_H_
