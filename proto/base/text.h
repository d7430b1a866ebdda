// Makes text from users, files and peers safe to show in a terminal, a log or a message.

#ifndef NPULINK_PROTO_BASE_TEXT_H_
#define NPULINK_PROTO_BASE_TEXT_H_

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace npulink::base {

struct Character {
  // A byte that is not UTF-8 counts as one character of Latin-1.
  bool stray() const { return size == 1 && code >= 0x80; }

  char32_t code = 0;
  uint32_t size = 1;
};

// `text` must not be empty.
Character FirstCharacter(absl::string_view text);
void AppendUtf8(char32_t code, std::string& text);

enum class Escapes : uint8_t {
  // Each byte of what is not visible UTF-8 becomes \xNN.
  kHex,
  // Each byte that is not printable ASCII becomes \xNN.
  kHexBeyondAscii,
  // Each such character becomes U+FFFD, and a tab a space, so that columns stay where they were.
  kReplacement,
};

std::string Printable(absl::string_view text, Escapes escapes = Escapes::kHex);
// These also cut long text short, and the second puts it in double quotes.
std::string Abridge(absl::string_view text);
std::string Quote(absl::string_view text);

}  // namespace npulink::base

#endif  // NPULINK_PROTO_BASE_TEXT_H_
