// The text of a file as people save it: its encodings, its blanks and its slips.

#ifndef NPULINK_CONFIG_TEXT_H_
#define NPULINK_CONFIG_TEXT_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"
#include "config/cluster.h"

namespace npulink::config {

inline constexpr size_t kMaxFileBytes = size_t{256} << 20;

// A point in decoded text.
struct Place {
  uint32_t offset = 0;
  Position position;
};

// Gives UTF-8 without a byte-order mark, in `bytes` or in `storage`. Bytes that are not UTF-8 stay
// as they are.
absl::string_view DecodeText(absl::string_view bytes, std::string& storage);

// It takes time in proportion to `offset`. A line ends with LF, CRLF or CR.
Place PlaceAt(absl::string_view text, size_t offset);

// Without outer white space, U+00A0 and U+3000.
absl::string_view Trim(absl::string_view text);

// Whether `written` looks like a slip for `meant`, ignoring case: lower is closer, 0 is no.
size_t NearMiss(absl::string_view written, absl::string_view meant);

}  // namespace npulink::config

#endif  // NPULINK_CONFIG_TEXT_H_
