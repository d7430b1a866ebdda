#include "config/grammar.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "config/fields.h"
#include "config/schema.h"
#include "config/text.h"
#include "proto/base/host_names.h"
#include "proto/base/text.h"

namespace npulink::config {
namespace {

constexpr size_t kMaxListTerms = 1024;
constexpr uint64_t kLastPort = 65535;

// Of digits only. Past 64 bits, it is the largest.
std::optional<uint64_t> ParseDigits(absl::string_view text) {
  uint64_t number = std::numeric_limits<uint64_t>::max();
  if (text.empty() || std::from_chars(text.begin(), text.end(), number).ptr != text.end()) {
    return std::nullopt;
  }
  return number;
}

Term ParseTerm(absl::string_view text) {
  const size_t colon = text.find(':');
  Term term{.name = absl::AsciiStrToUpper(Trim(text.substr(0, colon)))};
  if (colon != absl::string_view::npos) term.amount = Trim(text.substr(colon + 1));
  return term;
}

// Gives the decimal, and leaves the unit.
absl::string_view TakeDecimal(absl::string_view& text) {
  const absl::string_view decimal = text.substr(0, text.find_first_not_of("0123456789."));
  text = Trim(text.substr(decimal.size()));
  return decimal;
}

std::optional<Amount> Scale(absl::string_view decimal, double scale, absl::string_view unit) {
  double number = 0;
  const auto [end, error] = std::from_chars(decimal.begin(), decimal.end(), number);
  number = std::round(number * scale);
  if (error != std::errc() || end != decimal.end() || number >= 0x1p63) return std::nullopt;
  return Amount{static_cast<uint64_t>(number), absl::StrCat(decimal, unit)};
}

void AddPortRange(Report& report, const JsonValue& at, absl::string_view text,
                  std::vector<PortRange>& ranges) {
  const auto quoted = [&] { return base::Quote(text); };
  absl::string_view first_text = text;
  absl::string_view last_text = text;
  bool odd_separator = false;
  for (const absl::string_view separator : {"~", "-", "\uFF5E", "\u301C"}) {
    const size_t split = text.find(separator);
    if (split == absl::string_view::npos) continue;
    first_text = Trim(text.substr(0, split));
    last_text = Trim(text.substr(split + separator.size()));
    odd_separator = separator != "~";
    break;
  }
  const std::optional<uint64_t> first = ParseDigits(first_text);
  const std::optional<uint64_t> last = ParseDigits(last_text);
  if (!first || !last) {
    return report.Error(at, quoted, " is not a port or a range such as 20000~29999");
  }
  if (std::min(*first, *last) < 1 || std::max(*first, *last) > kLastPort) {
    return report.Error(at, quoted, " is outside 1..65535");
  }
  if (*first > *last) return report.Error(at, quoted, " is reversed; put the lower port first");
  if (odd_separator) report.Warn(at, quoted, " is read as ", *first, "~", *last);
  ranges.push_back({static_cast<uint16_t>(*first), static_cast<uint16_t>(*last)});
}

void MergePortRanges(std::vector<PortRange>& ranges) {
  std::ranges::sort(ranges, {}, &PortRange::first);
  size_t kept = 0;
  for (const PortRange range : ranges) {
    if (kept > 0 && range.first <= ranges[kept - 1].last + 1) {
      ranges[kept - 1].last = std::max(ranges[kept - 1].last, range.last);
    } else {
      ranges[kept++] = range;
    }
  }
  ranges.resize(kept);
}

void AddPorts(Report& report, const JsonValue& value, std::vector<PortRange>& ranges) {
  const size_t before = ranges.size();
  if (value.is_string()) {
    for (const absl::string_view piece : absl::StrSplit(value.text(), ',')) {
      if (!Trim(piece).empty()) AddPortRange(report, value, Trim(piece), ranges);
    }
  } else if (value.type() != JsonValue::Type::kNumber) {
    report.Error(value, "expected a port or a range such as \"20000~29999\", not ",
                 [&] { return value.Describe(); });
  } else if (const std::optional<uint64_t> port = ReadInteger(report, &value, 1, kLastPort)) {
    ranges.push_back({static_cast<uint16_t>(*port), static_cast<uint16_t>(*port)});
  }
  if (std::any_of(ranges.begin() + before, ranges.end(),
                  [](PortRange range) { return range.first < 1024; })) {
    report.Warn(value, "ports below 1024 are reserved for system services");
  }
}

bool BitOf(const IpAddress& ip, size_t bit) {
  return (ip.bytes()[bit / 8] >> (7 - bit % 8) & 1) != 0;
}

bool HasBitFrom(const IpAddress& ip, size_t first) {
  for (size_t bit = first; bit < ip.bytes().size() * 8; ++bit) {
    if (BitOf(ip, bit)) return true;
  }
  return false;
}

// From a prefix length or a netmask.
std::optional<size_t> ParsePrefix(const IpAddress& ip, absl::string_view text) {
  const size_t bits = ip.bytes().size() * 8;
  if (const std::optional<uint64_t> length = ParseDigits(text)) {
    return *length <= bits ? length : std::nullopt;
  }
  const std::optional<IpAddress> mask = IpAddress::Parse(text);
  if (!mask || mask->is_v6() != ip.is_v6()) return std::nullopt;
  size_t length = 0;
  while (length < bits && BitOf(*mask, length)) ++length;
  if (HasBitFrom(*mask, length)) return std::nullopt;
  return length;
}

void AddIds(Report& report, const JsonValue& array, bool& nested, std::vector<PlacedId>& ids) {
  for (const JsonValue& element : array) {
    if (element.is_array()) {
      if (!std::exchange(nested, true)) report.Warn(element, "nested arrays are flattened");
      AddIds(report, element, nested, ids);
    } else if (const std::optional<int> id = ReadId(report, &element)) {
      ids.push_back({*id, &element});
    }
  }
}

void AddPair(Report& report, const JsonValue& value, std::vector<PlacedPair>& pairs) {
  PlacedPair pair{.at = &value};
  if (value.is_object()) {
    const Fields fields(report, value, schema::kPair);
    pair.first.at = fields.Required("item_id");
    pair.second.at = fields.Required("pair_item_id");
    pair.annotated = !fields.unknown().empty();
  } else if (value.size() == 2) {
    pair.first.at = &*value.begin();
    pair.second.at = &*++value.begin();
  } else {
    return report.Error(value, "expected a pair of item ids such as [0,1], not ", [&] {
      return value.is_array() ? absl::StrCat("an array of ", value.size()) : value.Describe();
    });
  }
  const std::optional<int> first = ReadId(report, pair.first.at);
  const std::optional<int> second = ReadId(report, pair.second.at);
  if (!first || !second) return;
  pair.first.id = *first;
  pair.second.id = *second;
  if (value.is_object()) report.Warn(value, "the object is read as [", *first, ",", *second, "]");
  pairs.push_back(pair);
}

}  // namespace

std::optional<Term> ReadTerm(Report& report, const JsonValue* value) {
  const std::optional<absl::string_view> text = ReadString(report, value);
  if (!text) return std::nullopt;
  return ParseTerm(*text);
}

std::optional<std::vector<Term>> ReadList(Report& report, const JsonValue* value) {
  if (value == nullptr) return std::nullopt;
  const size_t errors = report.errors();
  std::vector<Term> terms;
  const auto add = [&](const JsonValue& string) {
    const absl::string_view text = ReadString(report, &string).value_or("");
    for (const absl::string_view piece :
         absl::StrSplit(absl::StripSuffix(absl::StripPrefix(text, "["), "]"), ',')) {
      if (terms.size() > kMaxListTerms) return;
      if (!Trim(piece).empty()) terms.push_back(ParseTerm(piece));
    }
  };
  if (!value->is_array()) {
    add(*value);
  } else {
    for (const JsonValue& element : *value) add(element);
  }
  if (terms.size() > kMaxListTerms) {
    report.Error(*value, "the list is too long: the limit is ", kMaxListTerms, " elements");
  }
  if (report.errors() != errors) return std::nullopt;
  return terms;
}

std::optional<Amount> ParseBandwidth(absl::string_view text) {
  const absl::string_view decimal = TakeDecimal(text);
  if (absl::EndsWithIgnoreCase(text, "ps") || absl::EndsWithIgnoreCase(text, "/s")) {
    text.remove_suffix(2);
  }
  if (text.size() != 2 || absl::ascii_tolower(text[1]) != 'b') return std::nullopt;
  const std::string unit = {absl::ascii_toupper(text[0]), text[1]};
  const size_t power = absl::string_view("MGT").find(unit[0]);
  if (power == absl::string_view::npos) return std::nullopt;
  return Scale(decimal, 1e6 * std::pow(1000, power) * (unit[1] == 'B' ? 8 : 1), unit);
}

std::optional<Amount> ParseSize(absl::string_view text) {
  const absl::string_view decimal = TakeDecimal(text);
  const std::string unit = absl::AsciiStrToUpper(text);
  if (unit.empty() || (unit.substr(1) != "B" && unit.substr(1) != "IB")) return std::nullopt;
  const size_t power = absl::string_view("KMGT").find(unit[0]);
  if (power == absl::string_view::npos) return std::nullopt;
  return Scale(decimal, std::pow(1024, power + 1), unit.substr(0, 1) + "B");
}

std::optional<Medium> MediumNamed(absl::string_view name) {
  if (name == "HCCS" || name == "HCCS_SW" || name == "SIO") return Medium::kHccs;
  if (name == "PCIE") return Medium::kPcie;
  if (name == "ROCE" || name == "RDMA") return Medium::kRoce;
  if (name == "TCP") return Medium::kTcp;
  return std::nullopt;
}

Rate RateOf(Report& report, const JsonValue& at, Medium medium, const Term& term) {
  if (!term.amount) return {medium};
  if (const std::optional<Amount> amount = ParseBandwidth(*term.amount)) {
    return {medium, amount->value};
  }
  report.Warn(at, base::Quote(*term.amount),
              " is not a rate such as 200Gb; the bandwidth is unknown");
  return {medium};
}

std::optional<Resource> ReadResource(Report& report, const JsonValue* value) {
  const std::optional<absl::string_view> text = ReadString(report, value);
  if (!text) return std::nullopt;
  const std::string name = absl::AsciiStrToLower(*text);
  if (name == "x86" || name == "x86_64") return Resource::kX86;
  if (name == "aarch" || name == "aarch64" || name == "arm") return Resource::kAarch;
  if (name == "ascend") return Resource::kAscend;
  report.Error(*value, base::Quote(*text), " is not X86, Aarch or Ascend");
  return std::nullopt;
}

std::vector<PortRange> ReadPorts(Report& report, const JsonValue* value) {
  std::vector<PortRange> ranges;
  if (value == nullptr) return ranges;
  if (!value->is_array()) {
    AddPorts(report, *value, ranges);
  } else {
    for (const JsonValue& element : *value) AddPorts(report, element, ranges);
  }
  MergePortRanges(ranges);
  return ranges;
}

std::optional<Address> ReadAddress(Report& report, const JsonValue* value, Holder holder) {
  const absl::string_view text = ReadString(report, value).value_or("");
  if (text.empty()) return std::nullopt;
  const size_t slash = text.find('/');
  absl::string_view host = Trim(text.substr(0, slash));
  if (host.size() >= 2 && host.front() == '[' && host.back() == ']') {
    host = Trim(host.substr(1, host.size() - 2));
  }
  Address address{.ip = IpAddress::Parse(host), .position = value->place().position};
  if (address.ip && slash == absl::string_view::npos) return address;

  address.text = std::string(text);
  if (holder == Holder::kHost && base::IsHostName(text)) return address;
  const std::optional<size_t> prefix =
      address.ip ? ParsePrefix(*address.ip, Trim(text.substr(slash + 1))) : std::nullopt;
  if (!prefix) {
    report.Warn(
        *value, [&] { return base::Quote(text); },
        " is not an IP address; that is an error only where the address is needed");
    address.ip.reset();
  } else if (*prefix < address.ip->bytes().size() * 8 && !HasBitFrom(*address.ip, *prefix)) {
    address.ip.reset();
  }
  return address;
}

std::vector<PlacedId> ReadIds(Report& report, const JsonValue* value) {
  std::vector<PlacedId> ids;
  if (value == nullptr) return ids;
  bool nested = false;
  if (value->is_array()) {
    AddIds(report, *value, nested, ids);
  } else {
    report.Error(*value, "expected an array of item ids, not ", value->Describe());
  }
  return ids;
}

std::vector<PlacedPair> ReadPairs(Report& report, const JsonValue* value) {
  std::vector<PlacedPair> pairs;
  if (value == nullptr) return pairs;
  const bool bare = value->is_array() && value->size() == 2 && (*value->begin()).is_scalar() &&
                    (*++value->begin()).is_scalar();
  if (bare) report.Warn(*value, "one pair is read as an array of one pair");
  if (bare || !value->is_array()) {
    AddPair(report, *value, pairs);
  } else {
    for (const JsonValue& element : *value) AddPair(report, element, pairs);
  }
  return pairs;
}

}  // namespace npulink::config
