#include "config/json.h"

#include <rapidjson/reader.h>

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "config/lenient.h"
#include "config/report.h"
#include "proto/base/text.h"

namespace npulink::config {

// RapidJSON's events come in the order of the values that the lenient step has placed.
class JsonTreeBuilder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, JsonTreeBuilder> {
 public:
  explicit JsonTreeBuilder(std::vector<JsonValue>& values) : values_(values) {}

  bool Null() { return Add(Type::kNull, "null"); }
  bool Bool(bool value) { return Add(Type::kBoolean, value ? "true" : "false"); }
  bool RawNumber(const char* text, size_t size, bool) { return Add(Type::kNumber, {text, size}); }
  bool String(const char* text, size_t size, bool) { return Add(Type::kString, {text, size}); }
  bool StartObject() { return Open(Type::kObject); }
  bool StartArray() { return Open(Type::kArray); }
  bool EndObject(size_t) { return Close(); }
  bool EndArray(size_t) { return Close(); }

 private:
  using Type = JsonValue::Type;
  struct Parent {
    size_t at = 0;
    uint32_t entries = 0;
  };

  bool Add(Type type, absl::string_view text) {
    if (next_ == values_.size()) return false;
    JsonValue& value = values_[next_];
    value.type_ = type;
    value.text_ = text.data();
    value.size_ = text.size();
    if (!parents_.empty()) {
      value.parent_distance_ = next_ - parents_.back().at;
      value.index_ = parents_.back().entries++;
    }
    ++next_;
    return true;
  }
  bool Open(Type type) {
    if (!Add(type, "")) return false;
    parents_.push_back({.at = next_ - 1});
    return true;
  }
  bool Close() {
    const size_t at = parents_.back().at;
    values_[at].size_ = next_ - at - 1;
    parents_.pop_back();
    return true;
  }

  std::vector<JsonValue>& values_;
  size_t next_ = 0;
  std::vector<Parent> parents_;
};

namespace {

const char* SyntaxCause(const rapidjson::ParseResult& result, const std::vector<char>& json) {
  // A number is followed by a blank, so this error lies inside one.
  const char before = result.Offset() > 0 ? json[result.Offset() - 1] : ' ';
  if (absl::ascii_isalnum(before) || before == '.' || before == '-' || before == '+') {
    if (result.Code() != rapidjson::kParseErrorStringUnicodeEscapeInvalidHex &&
        result.Code() != rapidjson::kParseErrorStringUnicodeSurrogateInvalid) {
      return "this is not a JSON number; text needs quotes";
    }
  }
  switch (result.Code()) {
    case rapidjson::kParseErrorObjectMissName:
      return "expected a key or '}'";
    case rapidjson::kParseErrorObjectMissColon:
      return "expected ':' after the key";
    case rapidjson::kParseErrorObjectMissCommaOrCurlyBracket:
      return "expected a comma or '}' before this";
    case rapidjson::kParseErrorArrayMissCommaOrSquareBracket:
      return "expected a comma or ']' before this";
    case rapidjson::kParseErrorStringUnicodeEscapeInvalidHex:
      return "\\u must be followed by four hexadecimal digits";
    case rapidjson::kParseErrorStringUnicodeSurrogateInvalid:
      return "\\u names half of a surrogate pair";
    case rapidjson::kParseErrorNumberTooBig:
      return "the number is too large";
    default:
      return "expected a value";
  }
}

}  // namespace

size_t JsonValue::size() const {
  size_t count = 0;
  for (Iterator child = begin(); child != end(); ++child) ++count;
  return count;
}

std::string JsonValue::Path() const {
  if (parent_distance_ == 0) return "";
  const JsonValue& parent = *(this - parent_distance_);
  const std::string above = parent.Path();
  if (parent.is_array()) return absl::StrCat(above, "[", uint32_t{index_}, "]");
  const JsonValue& name = index_ % 2 == 0 ? *this : key();
  return absl::StrCat(above, above.empty() ? "" : ".", base::Abridge(Trim(name.text())));
}

std::string JsonValue::Describe() const {
  if (!is_scalar()) return is_array() ? "an array" : "an object";
  return is_string() ? base::Quote(text()) : base::Abridge(text());
}

std::optional<JsonTree> JsonTree::Parse(Report& report) {
  if (report.failed()) return std::nullopt;
  StrictText strict = MakeStrict(report.text());

  // Numbers stay text, so that none is rounded.
  constexpr unsigned kFlags = rapidjson::kParseIterativeFlag | rapidjson::kParseInsituFlag |
                              rapidjson::kParseNumbersAsStringsFlag;
  JsonTreeBuilder builder(strict.values);
  rapidjson::InsituStringStream stream(strict.json.data());
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream, builder);

  // Where the strict text stops short, RapidJSON's complaint at its end says nothing new.
  if (result.IsError() && (!strict.error || result.Offset() + 1 < strict.json.size())) {
    const char* cause = SyntaxCause(result, strict.json);
    strict = {};
    strict.error = {PlaceOfStrictByte(report.text(), result.Offset()),
                    absl::StrCat("syntax error: ", cause)};
  }
  if (strict.error) {
    report.Add(Report::Severity::kError, strict.error->place, "", strict.error->cause);
    return std::nullopt;
  }
  for (const Remark& liberty : strict.liberties) {
    report.Add(Report::Severity::kWarning, liberty.place, "", liberty.cause);
  }
  JsonTree tree;
  tree.strings_ = std::move(strict.json);
  tree.values_ = std::move(strict.values);
  return tree;
}

}  // namespace npulink::config
