#include "proto/base/text.h"

#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>

#include "absl/strings/str_cat.h"

namespace npulink::base {
namespace {

constexpr char32_t kReplacementCharacter = 0xFFFD;

// These are the controls, the line separators, and the marks that hide or turn text.
bool IsInvisible(char32_t code) {
  return code < 0x20 || (code >= 0x7F && code <= 0x9F) || (code >= 0x200B && code <= 0x200F) ||
         (code >= 0x2028 && code <= 0x202E) || (code >= 0x2060 && code <= 0x2069) || code == 0xFEFF;
}

}  // namespace

Character FirstCharacter(absl::string_view text) {
  rapidjson::MemoryStream bytes(text.data(), text.size());
  unsigned code = 0;
  if (!rapidjson::UTF8<>::Decode(bytes, &code)) return {.code = static_cast<uint8_t>(text[0])};
  return {.code = code, .size = static_cast<uint32_t>(bytes.Tell())};
}

void AppendUtf8(char32_t code, std::string& text) {
  struct Appender {
    void Put(char byte) const { text.push_back(byte); }
    std::string& text;
  } appender{text};
  rapidjson::UTF8<>::Encode(appender, code);
}

std::string Printable(absl::string_view text, Escapes escapes) {
  std::string shown;
  while (!text.empty()) {
    const Character character = FirstCharacter(text);
    const absl::string_view bytes = text.substr(0, character.size);
    text.remove_prefix(character.size);
    if (!character.stray() && !IsInvisible(character.code) &&
        (character.size == 1 || escapes != Escapes::kHexBeyondAscii)) {
      absl::StrAppend(&shown, bytes);
    } else if (escapes == Escapes::kReplacement) {
      AppendUtf8(character.code == '\t' ? ' ' : kReplacementCharacter, shown);
    } else {
      for (const uint8_t byte : bytes)
        absl::StrAppend(&shown, "\\x", absl::Hex(byte, absl::kZeroPad2));
    }
  }
  return shown;
}

std::string Abridge(absl::string_view text) {
  constexpr size_t kMaxCharacters = 60;
  size_t end = 0;
  for (size_t count = 0; count < kMaxCharacters && end < text.size(); ++count) {
    end += FirstCharacter(text.substr(end)).size;
  }
  return absl::StrCat(Printable(text.substr(0, end)), end < text.size() ? "..." : "");
}

std::string Quote(absl::string_view text) { return absl::StrCat("\"", Abridge(text), "\""); }

}  // namespace npulink::base
