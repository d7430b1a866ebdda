#include "config/fields.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "config/text.h"
#include "proto/base/text.h"

namespace npulink::config {
namespace {

struct WholeNumber {
  uint64_t value = 0;
  // Negative, or past 64 bits.
  bool out_of_range = false;
};

// Exact, where a double would round: 8, 8.0, 0.8e1.
std::optional<WholeNumber> ParseWholeNumber(absl::string_view text) {
  const bool negative = absl::ConsumePrefix(&text, "-");
  if (!negative) absl::ConsumePrefix(&text, "+");
  int64_t exponent = 0;
  if (const size_t e = text.find_first_of("eE"); e != absl::string_view::npos) {
    const absl::string_view power = absl::StripPrefix(text.substr(e + 1), "+");
    int32_t written = 0;
    const auto [end, error] = std::from_chars(power.begin(), power.end(), written);
    if (error != std::errc() || end != power.end()) return std::nullopt;
    exponent = written;
    text = text.substr(0, e);
  }
  std::string digits(text);
  if (const size_t point = digits.find('.'); point != std::string::npos) {
    digits.erase(point, 1);
    exponent -= static_cast<int64_t>(digits.size() - point);
  }
  if (digits.empty() || !std::ranges::all_of(digits, absl::ascii_isdigit)) return std::nullopt;
  for (; !digits.empty() && digits.back() == '0'; ++exponent) digits.pop_back();
  if (digits.empty()) return WholeNumber{};
  if (exponent < 0) return std::nullopt;

  constexpr int64_t kDigitsPast64Bits = 21;
  digits.append(std::min(exponent, kDigitsPast64Bits), '0');
  WholeNumber number;
  const auto result = std::from_chars(digits.data(), digits.data() + digits.size(), number.value);
  number.out_of_range = negative || result.ec != std::errc();
  return number;
}

std::optional<bool> ParseBoolean(absl::string_view text) {
  if (absl::EqualsIgnoreCase(text, "true")) return true;
  if (absl::EqualsIgnoreCase(text, "false")) return false;
  const std::optional<WholeNumber> number = ParseWholeNumber(text);
  if (!number || number->out_of_range || number->value > 1) return std::nullopt;
  return number->value == 1;
}

std::string FoldKey(const JsonValue& member) {
  return absl::AsciiStrToLower(Trim(member.key().text()));
}

// The same for two values that differ only in how they are written.
std::string Fingerprint(const JsonValue& value) {
  if (value.is_null()) return "n";
  if (value.is_scalar()) {
    const absl::string_view text = Trim(value.text());
    if (const std::optional<bool> truth = ParseBoolean(text)) return *truth ? "i1" : "i0";
    const std::optional<WholeNumber> number = ParseWholeNumber(text);
    if (number && !number->out_of_range) return absl::StrCat("i", number->value);
    return absl::StrCat("s", text.size(), ":", text);
  }
  std::vector<std::string> parts;
  for (const JsonValue& child : value) {
    if (value.is_array()) {
      parts.push_back(Fingerprint(child));
    } else if (!child.is_null()) {
      const std::string key = FoldKey(child);
      parts.push_back(absl::StrCat(key.size(), ":", key, Fingerprint(child)));
    }
  }
  if (value.is_object()) std::ranges::sort(parts);
  return absl::StrCat(value.is_array() ? "[" : "{", absl::StrJoin(parts, ","), ")");
}

const Key* FindKey(absl::Span<const Key> keys, absl::string_view written) {
  for (const Key& key : keys) {
    if (absl::EqualsIgnoreCase(written, key.name) ||
        (!key.alias.empty() && absl::EqualsIgnoreCase(written, key.alias))) {
      return &key;
    }
  }
  return nullptr;
}

void WrongType(Report& report, const JsonValue& value, const char* expected) {
  report.Error(value, "expected ", expected, ", not ", [&] { return value.Describe(); });
}

}  // namespace

// These keep an object with very many members linear.
struct Fields::Repeats {
  std::map<std::string, size_t> unknown_by_key;
  std::map<const JsonValue*, std::string> fingerprints;
};

Fields::Fields(Report& report, const JsonValue& object, absl::Span<const Key> keys,
               const JsonValue* wrapped)
    : report_(report), object_(wrapped != nullptr ? *wrapped : object), keys_(keys) {
  if (keys.size() > kMaxKeys) std::abort();
  Repeats repeats;
  const std::string wrapper_key = wrapped != nullptr ? FoldKey(*wrapped) : "";
  for (const JsonValue& member : object) {
    if (&member == wrapped) {
      for (const JsonValue& inner : member) Take(inner, repeats);
    } else if (wrapped != nullptr && FoldKey(member) == wrapper_key) {
      CheckRepeat(*std::min(wrapped, &member), *std::max(wrapped, &member), wrapper_key, repeats);
    } else {
      Take(member, repeats);
    }
  }
}

void Fields::Take(const JsonValue& member, Repeats& repeats) {
  const absl::string_view written = member.key().text();
  const Key* key = std::ranges::find(keys_, written, &Key::name);
  if (key == keys_.end()) {
    key = FindKey(keys_, Trim(written));
    if (key != nullptr) {
      report_.Warn(
          member.key(), "the key ", [&] { return base::Quote(written); }, " is read as \"",
          key->name, "\"");
    }
  }

  const JsonValue** slot = nullptr;
  if (key != nullptr) {
    slot = &values_[key - keys_.begin()];
  } else {
    const auto [entry, is_new] = repeats.unknown_by_key.emplace(FoldKey(member), unknown_.size());
    if (is_new) {
      unknown_.push_back(nullptr);
      report_.Warn(member.key(), "unknown key, skipped", [&] { return SuggestKey(written); });
    }
    slot = &unknown_[entry->second];
  }
  if (*slot != nullptr) CheckRepeat(**slot, member, key != nullptr ? key->name : written, repeats);
  if (*slot == nullptr || (*slot)->is_null()) *slot = &member;
}

void Fields::CheckRepeat(const JsonValue& first, const JsonValue& again, absl::string_view name,
                         Repeats& repeats) {
  const auto twice = [&] {
    return absl::StrCat(base::Quote(name), " is given twice, first on line ",
                        first.place().position.line);
  };
  if (first.is_null() || again.is_null()) return report_.Warn(again, twice, "; null is skipped");
  std::string& fingerprint = repeats.fingerprints[&first];
  if (fingerprint.empty()) fingerprint = Fingerprint(first);
  if (fingerprint == Fingerprint(again)) return report_.Warn(again, twice, ", with equal values");
  report_.Error(again, twice, ", with different values; remove one");
}

std::string Fields::SuggestKey(absl::string_view written) const {
  const Key* best = nullptr;
  size_t best_miss = 0;
  for (const Key& key : keys_) {
    const size_t miss = NearMiss(Trim(written), key.name);
    if (miss != 0 && (best == nullptr || miss < best_miss)) {
      best = &key;
      best_miss = miss;
    }
  }
  return best == nullptr ? "" : absl::StrCat("; did you mean \"", best->name, "\"?");
}

std::string Fields::SuggestSlip(absl::string_view name) const {
  constexpr size_t kMaxTried = 32;
  for (const JsonValue* member : absl::MakeConstSpan(unknown_).subspan(0, kMaxTried)) {
    if (NearMiss(Trim(member->key().text()), name) != 0) {
      return absl::StrCat("; is ", member->key().Describe(), " on line ",
                          member->key().place().position.line, " a slip for it?");
    }
  }
  return "";
}

const JsonValue* Fields::Optional(absl::string_view name) const {
  const Key* key = std::ranges::find(keys_, name, &Key::name);
  if (key == keys_.end()) std::abort();
  const JsonValue* value = values_[key - keys_.begin()];
  return value == nullptr || value->is_null() ? nullptr : value;
}

const JsonValue* Fields::Required(absl::string_view name) const {
  const JsonValue* value = Optional(name);
  if (value == nullptr) {
    report_.Error(object_, "the required key \"", name, "\" is missing",
                  [&] { return SuggestSlip(name); });
  }
  return value;
}

const JsonValue* Fields::Expected(absl::string_view name, absl::string_view consequence) const {
  const JsonValue* value = Optional(name);
  if (value == nullptr) report_.Warn(object_, "\"", name, "\" is missing; ", consequence);
  return value;
}

const JsonValue* ReadObject(Report& report, const JsonValue* value) {
  if (value == nullptr || value->is_object()) return value;
  WrongType(report, *value, "an object");
  return nullptr;
}

std::vector<const JsonValue*> ReadObjects(Report& report, const JsonValue* value) {
  if (value == nullptr) return {};
  if (value->is_object()) {
    report.Warn(*value, "one object is read as an array of one");
    return {value};
  }
  std::vector<const JsonValue*> objects;
  if (!value->is_array()) WrongType(report, *value, "an array of objects");
  objects.reserve(value->size());
  for (const JsonValue& element : *value) {
    if (ReadObject(report, &element) != nullptr) objects.push_back(&element);
  }
  return objects;
}

std::optional<absl::string_view> ReadString(Report& report, const JsonValue* value) {
  if (value == nullptr) return std::nullopt;
  if (value->is_string()) return Trim(value->text());
  WrongType(report, *value, "a string");
  return std::nullopt;
}

std::optional<bool> ReadBoolean(Report& report, const JsonValue* value) {
  if (value == nullptr) return std::nullopt;
  const std::optional<bool> truth = ParseBoolean(Trim(value->text()));
  if (!truth) {
    WrongType(report, *value, "true or false");
  } else if (value->type() != JsonValue::Type::kBoolean) {
    report.Warn(
        *value, [&] { return value->Describe(); }, " is read as ", *truth ? "true" : "false");
  }
  return truth;
}

std::optional<uint64_t> ReadInteger(Report& report, const JsonValue* value, uint64_t min,
                                    uint64_t max, Quoted quoted) {
  if (value == nullptr) return std::nullopt;
  const absl::string_view text = Trim(value->text());
  std::optional<WholeNumber> number = WholeNumber{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number->value);
  const bool plain = error == std::errc() && end == text.end();
  if (!plain) number = ParseWholeNumber(text);

  if (!number) {
    WrongType(report, *value, "an integer");
    return std::nullopt;
  }
  if (number->out_of_range || number->value < min || number->value > max) {
    report.Error(
        *value, [&] { return base::Abridge(text); }, " is outside ", min, "..", max);
    return std::nullopt;
  }
  if (!plain || (value->is_string() && quoted == Quoted::kWarn)) {
    report.Warn(
        *value, [&] { return value->Describe(); }, " is read as the integer ", number->value);
  }
  return number->value;
}

std::optional<int> ReadId(Report& report, const JsonValue* value, Quoted quoted) {
  const std::optional<uint64_t> id =
      ReadInteger(report, value, 0, std::numeric_limits<int>::max(), quoted);
  if (!id) return std::nullopt;
  return static_cast<int>(*id);
}

}  // namespace npulink::config
