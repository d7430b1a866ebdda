#include "config/text.h"

#include <rapidjson/encodedstream.h>
#include <rapidjson/memorystream.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "proto/base/text.h"

namespace npulink::config {
namespace {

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
  rapidjson::MemoryStream raw(bytes.data(), bytes.size());
  rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> input(raw);
  if (input.GetType() != rapidjson::kUTF8) {
    // The stream reads one unit ahead, and gives zeros after its end.
    for (bool last = false; !last;) {
      last = raw.Tell() == bytes.size();
      unsigned code = 0;
      const bool valid = rapidjson::AutoUTF<unsigned>::Decode(input, &code) && code <= 0x10FFFF;
      if (code != 0 || !last) base::AppendUtf8(valid ? code : 0xFFFD, storage);
    }
    bytes = storage;
  }
  // Converting a file that has a mark can give it a second.
  while (absl::ConsumePrefix(&bytes, "\xEF\xBB\xBF")) {
  }
  return bytes;
}

Place PlaceAt(absl::string_view text, size_t offset) {
  Position position{.line = 1, .column = 1};
  for (size_t at = 0; at < offset; at += base::FirstCharacter(text.substr(at)).size) {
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
