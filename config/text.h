// The text of a file as people save it: its encodings, its blanks, and safe ways to quote it.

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

// UTF-8 without a byte-order mark, in `bytes` or in `storage`. UTF-16 is told by its mark, else by
// a zero among the first two bytes. Bytes that are not UTF-8 stay as they are.
absl::string_view DecodeText(absl::string_view bytes, std::string& storage);

struct Character {
  // Whether it is a byte that is not UTF-8, which then counts as one character of Latin-1.
  bool stray() const { return size == 1 && code >= 0x80; }

  char32_t code = 0;
  uint32_t size = 1;
};
// `text` must not be empty.
Character FirstCharacter(absl::string_view text);
void AppendUtf8(char32_t code, std::string& text);

// It takes time in proportion to `offset`. A line ends with LF, CRLF or CR.
Place PlaceAt(absl::string_view text, size_t offset);

// Without outer white space, U+00A0 and U+3000.
absl::string_view Trim(absl::string_view text);

// Valid UTF-8 that does nothing to a terminal or a log, with one character for each of `text`.
std::string Printable(absl::string_view text);
// Printable, and cut short if long.
std::string Abridge(absl::string_view text);
// Abridged, in double quotes.
std::string Quote(absl::string_view text);

// Whether `written` looks like a slip for `meant`, ignoring case: lower is closer, 0 is no.
size_t NearMiss(absl::string_view written, absl::string_view meant);

}  // namespace npulink::config

#endif  // NPULINK_CONFIG_TEXT_H_
