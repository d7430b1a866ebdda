#include "config/hccn.h"

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "config/report.h"
#include "config/text.h"
#include "proto/base/text.h"

namespace npulink::config {
namespace {

class HccnReader {
 public:
  explicit HccnReader(Report& report) : report_(report) {}

  CardAddresses Read() {
    absl::string_view rest = report_.text();
    while (!rest.empty()) {
      line_ = rest.substr(0, rest.find_first_of("\r\n"));
      ++line_number_;
      rest.remove_prefix(line_.size());
      if (!rest.empty()) rest.remove_prefix(absl::StartsWith(rest, "\r\n") ? 2 : 1);
      ReadSetting(Trim(line_.substr(0, line_.find('#'))));
    }
    CardAddresses addresses;
    for (const Settings* settings : {&plain_, &v6_}) {
      for (const auto& [card, setting] : *settings) {
        if (setting.address) addresses.emplace(card, *setting.address);
      }
    }
    return addresses;
  }

 private:
  struct Setting {
    uint32_t line = 0;
    std::optional<IpAddress> address;
  };
  using Settings = std::map<int, Setting>;

  void ReadSetting(absl::string_view text) {
    if (text.empty()) return;
    const size_t equals = text.find('=');
    if (equals == absl::string_view::npos) return Warn(text, "", "expected key=value; skipped");
    const absl::string_view key = Trim(text.substr(0, equals));
    const absl::string_view name = key.substr(0, key.find('_'));
    const bool is_v6 = absl::EqualsIgnoreCase(name, "IPv6address");
    if (!is_v6 && !absl::EqualsIgnoreCase(name, "address")) return;
    const absl::string_view number = key.substr(std::min(name.size() + 1, key.size()));
    if (!number.empty() && absl::ascii_isalpha(number[0])) return;
    int card = 0;
    if (!absl::SimpleAtoi(number, &card) || card < 0) {
      return Warn(key, key, "the key must end with a device id, as in address_0; skipped");
    }

    absl::string_view value = Trim(text.substr(equals + 1));
    if (value.size() > 1 && (value[0] == '"' || value[0] == '\'') && value.back() == value[0]) {
      value = value.substr(1, value.size() - 2);
    }
    const auto [setting, is_first] =
        (is_v6 ? v6_ : plain_).try_emplace(card, Setting{line_number_, IpAddress::Parse(value)});
    if (!is_first) {
      Warn(key, key,
           absl::StrCat("repeats the key of line ", setting->second.line, ", which wins"));
    } else if (!setting->second.address) {
      Warn(value.empty() ? key : value, key, base::Quote(value) + " is not an IP address; skipped");
    }
  }

  // `at` is a part of the current line.
  void Warn(absl::string_view at, absl::string_view key, absl::string_view cause) {
    const uint32_t column = PlaceAt(line_, at.data() - line_.data()).position.column;
    const auto offset = static_cast<uint32_t>(at.data() - report_.text().data());
    report_.Add(Report::Severity::kWarning, {offset, {line_number_, column}}, base::Abridge(key),
                cause);
  }

  Report& report_;
  absl::string_view line_;
  uint32_t line_number_ = 0;
  Settings plain_;
  Settings v6_;
};

}  // namespace

Reading<CardAddresses> ParseHccnConf(absl::string_view bytes, const std::string& file) {
  Report report(bytes, file);
  return report.Finish(HccnReader(report).Read());
}

}  // namespace npulink::config
