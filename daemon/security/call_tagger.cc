#include "daemon/security/call_tagger.h"

#include <openssl/rand.h>

#include <array>
#include <cstdlib>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace npulink::daemon {

CallTagger::CallTagger() {
  std::array<unsigned char, 16> secret{};
  // The daemon cannot tell its users apart without random numbers.
  if (RAND_bytes(secret.data(), secret.size()) != 1) std::abort();
  tag_ = absl::BytesToHexString({reinterpret_cast<const char*>(secret.data()), secret.size()});
}

std::string CallTagger::Pass(absl::string_view bytes) {
  std::string passed;
  const auto append = [&passed](const Http2Frame& frame) {
    const std::array<char, 9> header = frame.Header();
    passed.append(header.data(), header.size());
  };
  scanner_.Scan(bytes, [&](const Http2Frame& frame, absl::string_view payload) {
    const bool ends_metadata =
        (frame.type == Http2Frame::kHeaders || frame.type == Http2Frame::kContinuation) &&
        (frame.flags & Http2Frame::kEndHeaders) != 0;
    if (payload.empty()) {
      Http2Frame changed = frame;
      if (ends_metadata) changed.flags &= ~Http2Frame::kEndHeaders;
      append(changed);
    }
    absl::StrAppend(&passed, payload);
    if (!ends_metadata || !scanner_.frame_is_whole()) return;

    // This is a literal field that is never indexed (RFC 7541, section 6.2.3), so the caller's
    // table of fields stays as the caller knows it.
    std::string field = "\x10";
    for (const absl::string_view text : {kConnectionTagKey, absl::string_view(tag_)}) {
      field += static_cast<char>(text.size());
      absl::StrAppend(&field, text);
    }
    append({static_cast<uint32_t>(field.size()), Http2Frame::kContinuation, Http2Frame::kEndHeaders,
            frame.stream});
    passed += field;
  });
  return passed;
}

}  // namespace npulink::daemon
