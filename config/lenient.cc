#include "config/lenient.h"

#include <algorithm>
#include <bitset>
#include <limits>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "proto/base/text.h"

namespace npulink::config {
namespace {

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

// Whether `escape` starts with \uDnnn, the first n being among `digits`.
bool IsSurrogateEscape(absl::string_view escape, absl::string_view digits) {
  return escape.size() >= 4 && absl::StartsWith(escape, "\\u") &&
         absl::ascii_tolower(escape[2]) == 'd' &&
         absl::StrContains(digits, absl::ascii_tolower(escape[3]));
}

class Scanner {
 public:
  explicit Scanner(absl::string_view text) : text_(text) {
    const absl::string_view content = absl::StripTrailingAsciiWhitespace(text);
    content_end_ = content.size();
    // Enough for any usual file. What is not used is never touched, and so costs nothing.
    out_.json.reserve(text.size() + text.size() / 4 + 2);
    out_.values.reserve(std::min(text.size() / 6 + 1, kMaxJsonValues));
  }

  // Stops after the token that takes the output past `limit` bytes.
  void Run(size_t limit) {
    do {
      SkipBlanks();
      if (AtEnd()) return FailAtEnd();
      token_ = Here();
      Token();
      if (out_.error || out_.json.size() > limit) return;
    } while (!open_.empty());
    Tail();
  }

  const Place& token() const { return token_; }
  StrictText Take() {
    out_.json.push_back('\0');
    return std::move(out_);
  }

 private:
  enum Liberty : uint8_t { kComment, kComma, kBlank, kBareKey, kQuote, kPython, kTail, kLiberties };
  enum class Last : uint8_t { kOpening, kValue, kCommaAfterValue, kOther };

  bool AtEnd() const { return at_ >= text_.size(); }
  absl::string_view Rest() const { return text_.substr(at_); }
  Place Here() const {
    return {static_cast<uint32_t>(at_), {line_, static_cast<uint32_t>(at_ - line_start_ + 1)}};
  }
  void Emit(char c) { out_.json.push_back(c); }
  void Emit(absl::string_view text) { out_.json.insert(out_.json.end(), text.begin(), text.end()); }

  // Steps over one character of any kind.
  void Advance() {
    const char c = text_[at_];
    if (c == '\n' || (c == '\r' && !absl::StartsWith(Rest(), "\r\n"))) {
      ++line_;
      line_start_ = ++at_;
    } else {
      const size_t size = absl::ascii_isascii(c) ? 1 : base::FirstCharacter(Rest()).size;
      at_ += size;
      line_start_ += size - 1;
    }
  }

  void Note(Liberty liberty, const Place& place, absl::string_view cause) {
    if (noted_[liberty]) return;
    noted_[liberty] = true;
    out_.liberties.push_back({place, std::string(cause)});
  }
  void Fail(const Place& place, absl::string_view cause) {
    out_.error = {place, absl::StrCat("syntax error: ", cause)};
  }
  void FailAtEnd() {
    while (!AtEnd()) Advance();
    const auto inside = [](const char* what, const Place& start) {
      return absl::StrCat("unexpected end of file: the ", what, " from line ", start.position.line,
                          " is not closed");
    };
    Fail(Here(), open_comment_    ? inside("comment", *open_comment_)
                 : !open_.empty() ? inside(InObject() ? "object" : "array", open_.back())
                                  : "unexpected end of file: expected a JSON object");
  }
  bool InObject() const { return !open_.empty() && text_[open_.back().offset] == '{'; }

  void SkipBlanks() {
    while (!AtEnd()) {
      const char c = text_[at_];
      if (c == ' ' || c == '\t') {
        ++at_;
      } else if (c == '\n' || c == '\r') {
        Advance();
      } else if ((c != '#' && c != '/' && absl::ascii_isascii(c)) || !SkipOddBlank()) {
        return;
      }
    }
  }

  bool SkipOddBlank() {
    const Place start = Here();
    if (absl::StartsWith(Rest(), "\u00A0") || absl::StartsWith(Rest(), "\u3000")) {
      Note(kBlank, start, "U+00A0 and U+3000 are not blanks in strict JSON");
      Advance();
      return true;
    }
    if (absl::StartsWith(Rest(), "/*")) {
      const size_t close = text_.find("*/", at_ + 2);
      if (close == absl::string_view::npos) open_comment_ = start;
      while (at_ < (open_comment_ ? text_.size() : close + 2)) Advance();
    } else if (absl::StartsWith(Rest(), "//") || text_[at_] == '#') {
      while (!AtEnd() && text_[at_] != '\n' && text_[at_] != '\r') Advance();
    } else {
      return false;
    }
    Note(kComment, start, "comments are not strict JSON");
    return true;
  }

  void Token() {
    const char c = text_[at_];
    if (c == ',' || c == ':' || c == '}' || c == ']') return Punctuation(c);
    if (out_.values.size() == kMaxJsonValues) {
      out_.error = {token_, absl::StrCat("the file is too large: the limit is ", kMaxJsonValues,
                                         " keys and values")};
      return;
    }
    out_.values.emplace_back(token_);
    if (c == '{' || c == '[') return Open(c);
    if (c == '"' || c == '\'') {
      String(c);
    } else if (c == '-' || IsWordCharacter(c)) {
      Word();
    } else {
      Stranger();
    }
    last_ = Last::kValue;
  }

  void Open(char bracket) {
    if (open_.size() == kMaxNesting) {
      out_.error = {token_,
                    absl::StrCat("the nesting is too deep: the limit is ", kMaxNesting, " levels")};
      return;
    }
    open_.push_back(token_);
    last_ = Last::kOpening;
    Emit(bracket);
    ++at_;
  }

  void Punctuation(char c) {
    if (c == ',') {
      comma_ = token_;
      last_ = last_ == Last::kValue ? Last::kCommaAfterValue : Last::kOther;
    } else if (c == ':') {
      last_ = Last::kOther;
    } else {
      if (last_ == Last::kCommaAfterValue) {
        Note(kComma, comma_, "trailing commas are not strict JSON");
        out_.json.back() = ' ';
      }
      if (!open_.empty()) open_.pop_back();
      last_ = Last::kValue;
    }
    Emit(c);
    ++at_;
  }

  void String(char quote) {
    if (quote == '\'') Note(kQuote, token_, "single quotes are not strict JSON");
    const size_t start = out_.json.size();
    const auto is_plain = [quote](char c) {
      return c >= ' ' && absl::ascii_isascii(c) && c != quote && c != '"' && c != '\\';
    };
    Emit('"');
    ++at_;
    while (!out_.error) {
      const size_t run =
          std::find_if_not(text_.begin() + at_, text_.end(), is_plain) - text_.begin();
      Emit(text_.substr(at_, run - at_));
      at_ = run;
      if (at_ >= content_end_) {
        FailAtEnd();
      } else if (text_[at_] == quote) {
        ++at_;
        return Emit('"');
      } else {
        OddCharacterOfString();
      }
    }
    out_.json.resize(start);
  }

  void OddCharacterOfString() {
    const base::Character character = base::FirstCharacter(Rest());
    if (character.code == '\\') return Escape();
    if (character.code < ' ') {
      return Fail(Here(), character.code == '\n' || character.code == '\r'
                              ? "a string is not closed on its line"
                              : "a tab or control character in a string must be escaped");
    }
    if (character.stray()) {
      std::string latin1;
      base::AppendUtf8(character.code, latin1);
      Emit(latin1);
      stray_end_ = at_ + 1;
    } else {
      Emit(character.code == '"' ? "\\\"" : Rest().substr(0, character.size));
    }
    Advance();
  }

  void Escape() {
    if (at_ + 1 >= content_end_) return FailAtEnd();
    const char kind = text_[at_ + 1];
    size_t size = 2;
    if (kind == '\'' && text_[token_.offset] == '\'') {
      Emit(kind);
    } else if (IsSurrogateEscape(Rest(), "cdef")) {
      // RapidJSON would turn it into bad UTF-8, unless it follows the first half of a pair.
      if (at_ != low_surrogate_at_) return Fail(Here(), "\\u names half of a surrogate pair");
      Emit("\\u");
    } else if (absl::StrContains("\"\\/bfnrtu", kind)) {
      if (IsSurrogateEscape(Rest(), "89ab")) low_surrogate_at_ = at_ + 6;
      Emit(Rest().substr(0, 2));
    } else if (at_ == stray_end_) {
      // The second byte of a GBK character.
      Emit("\\\\");
      size = 1;
    } else {
      return Fail(Here(), "unknown escape in a string; write \\\\ for a backslash");
    }
    at_ += size;
  }

  // A number, a literal or an unquoted key.
  void Word() {
    const bool numeric = text_[at_] == '-' || absl::ascii_isdigit(text_[at_]);
    const auto continues = [numeric](char c) {
      return IsWordCharacter(c) || (numeric && (c == '.' || c == '+' || c == '-'));
    };
    while (!AtEnd() && continues(text_[at_])) ++at_;
    if (at_ >= content_end_ && !open_.empty()) return FailAtEnd();
    const absl::string_view word = text_.substr(token_.offset, at_ - token_.offset);

    if (!numeric && InObject() && (last_ == Last::kOpening || last_ == Last::kCommaAfterValue)) {
      return BareKey(word);
    }
    if (numeric || word == "true" || word == "false" || word == "null") {
      Emit(word);
    } else if (word == "True" || word == "False" || word == "None") {
      Note(kPython, token_, "True, False and None are true, false and null in strict JSON");
      Emit(word == "True" ? "true" : word == "False" ? "false" : "null");
    } else {
      return Fail(token_,
                  last_ == Last::kValue
                      ? absl::StrCat("expected a comma or a bracket before ", base::Quote(word))
                      : absl::StrCat(base::Quote(word), " is not a value; text needs quotes"));
    }
    Emit(' ');
  }

  void BareKey(absl::string_view word) {
    SkipBlanks();
    if (AtEnd()) return FailAtEnd();
    if (!absl::ascii_isascii(text_[at_])) return Stranger();
    if (text_[at_] != ':') {
      return Fail(token_, absl::StrCat("expected ':' after ", base::Quote(word),
                                       "; if this is a comment, start it with //"));
    }
    Note(kBareKey, token_, "unquoted keys are not strict JSON");
    Emit(absl::StrCat("\"", word, "\""));
  }

  void Stranger() {
    if (text_[at_] == '/' && at_ + 1 >= content_end_) return FailAtEnd();
    const base::Character character = base::FirstCharacter(Rest());
    const char32_t code = character.code;
    std::string cause = absl::StrCat("unexpected ", base::Quote(Rest().substr(0, character.size)));
    if (character.stray() || code < ' ') {
      cause = absl::StrCat("unexpected byte 0x", absl::Hex(code, absl::kZeroPad2),
                           "; the file must be text in UTF-8 or UTF-16");
    } else if (code >= 0xFF01 && code <= 0xFF5E) {
      absl::StrAppend(&cause, ", a full-width character; write ",
                      base::Quote(std::string(1, static_cast<char>(code - 0xFF01 + '!'))));
    } else if (code >= 0x2018 && code <= 0x201F) {
      absl::StrAppend(&cause, ", a curly quote; write a straight one");
    } else if (code >= 0x7F) {
      absl::StrAppend(&cause, " (U+",
                      absl::AsciiStrToUpper(absl::StrCat(absl::Hex(code, absl::kZeroPad4))), ")");
    }
    Fail(Here(), cause);
  }

  void Tail() {
    SkipBlanks();
    if (AtEnd()) return;
    if (out_.json.front() != '{') return Fail(Here(), "the file must be one object, in { and }");
    if (absl::StrContains("{[,\"", text_[at_])) {
      return Fail(Here(),
                  "more JSON follows the top-level object, and would be lost; is there one } too "
                  "many before it?");
    }
    Note(kTail, Here(), "text after the final } is ignored");
  }

  const absl::string_view text_;
  size_t content_end_ = 0;
  size_t at_ = 0;
  uint32_t line_ = 1;
  // Moved on for each wide character, so that the distance from it is in characters.
  size_t line_start_ = 0;

  Place token_;
  Last last_ = Last::kOther;
  Place comma_;
  std::vector<Place> open_;
  std::optional<Place> open_comment_;
  size_t stray_end_ = 0;
  size_t low_surrogate_at_ = 0;

  std::bitset<kLiberties> noted_;
  StrictText out_;
};

}  // namespace

StrictText MakeStrict(absl::string_view text) {
  Scanner scanner(text);
  scanner.Run(std::numeric_limits<size_t>::max());
  return scanner.Take();
}

Place PlaceOfStrictByte(absl::string_view text, size_t offset) {
  Scanner scanner(text);
  scanner.Run(offset);
  return scanner.token();
}

}  // namespace npulink::config
