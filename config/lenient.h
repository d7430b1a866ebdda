// The step in front of RapidJSON: turns JSON as people type it into strict JSON, and keeps the
// positions. It takes comments (//, /* */, #), trailing commas, U+00A0 and U+3000 as blanks,
// unquoted keys, single quotes, True, False and None, and text after the end. In a string, a byte
// that is not UTF-8 becomes that character of Latin-1. It knows tokens; the grammar is RapidJSON's.

#ifndef NPULINK_CONFIG_LENIENT_H_
#define NPULINK_CONFIG_LENIENT_H_

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "config/json.h"
#include "config/text.h"

namespace npulink::config {

struct Remark {
  Place place;
  std::string cause;
};

struct StrictText {
  // Ends with a NUL.
  std::vector<char> json;
  // One for each key and value of `json`, with only its place filled in.
  std::vector<JsonValue> values;
  // The first of each kind.
  std::vector<Remark> liberties;
  // Why `json` stops short, if it does.
  std::optional<Remark> error;
};

StrictText MakeStrict(absl::string_view text);

// Where in `text` the token stands that became byte `offset` of the strict JSON.
Place PlaceOfStrictByte(absl::string_view text, size_t offset);

}  // namespace npulink::config

#endif  // NPULINK_CONFIG_LENIENT_H_
