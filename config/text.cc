#include "config/text.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace npulink::config {
namespace {

constexpr char32_t kReplacementCharacter = 0xFFFD;

bool IsSurrogate(char32_t code) { return code >= 0xD800 && code <= 0xDFFF; }

void DecodeUtf16(absl::string_view bytes, bool big_endian, std::string& text) {
  const size_t units = bytes.size() / 2;
  const auto unit = [&](size_t i) -> char32_t {
    const auto first = static_cast<uint8_t>(bytes[2 * i]);
    const auto second = static_cast<uint8_t>(bytes[2 * i + 1]);
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  text.reserve(units);
  for (size_t i = 0; i < units; ++i) {
    char32_t code = unit(i);
    if (code >> 10 == 0xD800 >> 10 && i + 1 < units && unit(i + 1) >> 10 == 0xDC00 >> 10) {
      code = 0x10000 + ((code & 0x3FF) << 10 | (unit(++i) & 0x3FF));
    }
    AppendUtf8(IsSurrogate(code) ? kReplacementCharacter : code, text);
  }
}

// Controls, line separators, and the marks that turn the direction of text.
bool IsUnprintable(char32_t code) {
  return code < 0x20 || (code >= 0x7F && code <= 0x9F) || code == 0x200E || code == 0x200F ||
         (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
}

size_t EditDistance(absl::string_view from, absl::string_view to) {
  std::vector<size_t> two_back(to.size() + 1);
  std::vector<size_t> previous(to.size() + 1);
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= from.size(); ++i) {
    two_back.swap(previous);
    previous.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= to.size(); ++j) {
      const size_t change = from[i - 1] == to[j - 1] ? 0 : 1;
      row[j] = std::min({previous[j] + 1, row[j - 1] + 1, previous[j - 1] + change});
      const bool swapped = i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1];
      if (swapped) row[j] = std::min(row[j], two_back[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

absl::string_view DecodeText(absl::string_view bytes, std::string& storage) {
  if (bytes.size() >= 2) {
    const bool big_endian = absl::StartsWith(bytes, "\xFE\xFF") || bytes[0] == 0;
    if (big_endian || absl::StartsWith(bytes, "\xFF\xFE") || bytes[1] == 0) {
      DecodeUtf16(bytes, big_endian, storage);
      bytes = storage;
    }
  }
  // Converting a file that has a mark can give it a second.
  while (absl::ConsumePrefix(&bytes, "\xEF\xBB\xBF")) {
  }
  return bytes;
}

Character FirstCharacter(absl::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const Character single{.code = lead};
  if (lead < 0xC2 || lead > 0xF4) return single;
  const uint32_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if (text.size() < size) return single;
  char32_t code = lead & (0x7F >> size);
  for (size_t i = 1; i < size; ++i) {
    if ((text[i] & 0xC0) != 0x80) return single;
    code = code << 6 | (text[i] & 0x3F);
  }
  const bool overlong = (size == 3 && code < 0x800) || (size == 4 && code < 0x10000);
  if (overlong || IsSurrogate(code) || code > 0x10FFFF) return single;
  return {.code = code, .size = size};
}

void AppendUtf8(char32_t code, std::string& text) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  const int followers = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text.push_back(static_cast<char>(0xFF80 >> followers | code >> 6 * followers));
  for (int i = followers - 1; i >= 0; --i) {
    text.push_back(static_cast<char>(0x80 | (code >> 6 * i & 0x3F)));
  }
}

Place PlaceAt(absl::string_view text, size_t offset) {
  Position position{.line = 1, .column = 1};
  for (size_t at = 0; at < offset; at += FirstCharacter(text.substr(at)).size) {
    const bool ends_line = text[at] == '\n' || (text[at] == '\r' && text.substr(at, 2) != "\r\n");
    position =
        ends_line ? Position{position.line + 1, 1} : Position{position.line, position.column + 1};
  }
  return {static_cast<uint32_t>(offset), position};
}

absl::string_view Trim(absl::string_view text) {
  const auto is_plain = [](char c) { return c > ' ' && c < 0x7F; };
  while (!text.empty() && !(is_plain(text.front()) && is_plain(text.back()))) {
    const size_t before = text.size();
    text = absl::StripAsciiWhitespace(text);
    for (const absl::string_view blank : {"\u00A0", "\u3000"}) {
      text = absl::StripSuffix(absl::StripPrefix(text, blank), blank);
    }
    if (text.size() == before) break;
  }
  return text;
}

std::string Printable(absl::string_view text) {
  std::string printable;
  while (!text.empty()) {
    const Character character = FirstCharacter(text);
    const char32_t code = character.code == '\t' ? ' ' : character.code;
    AppendUtf8(character.stray() || IsUnprintable(code) ? kReplacementCharacter : code, printable);
    text.remove_prefix(character.size);
  }
  return printable;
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

size_t NearMiss(absl::string_view written, absl::string_view meant) {
  constexpr size_t kMaxCompared = 64;
  constexpr size_t kMaxAffix = 5;
  if (written.size() > kMaxCompared || meant.size() > kMaxCompared) return 0;
  const std::string from = absl::AsciiStrToLower(written);
  const std::string to = absl::AsciiStrToLower(meant);
  const size_t distance = EditDistance(from, to);
  const size_t slips = to.size() <= 4 ? 1 : to.size() <= 11 ? 2 : 3;
  // Such as "ip" or "ipaddress" for "ipaddr".
  const bool affixed = from.size() >= 2 && distance <= kMaxAffix &&
                       (absl::StartsWith(from, to) || absl::StartsWith(to, from));
  return distance <= slips || affixed ? distance + 1 : 0;
}

}  // namespace npulink::config
