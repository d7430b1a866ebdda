#include "client/cli/doctor/findings.h"

#include <algorithm>
#include <array>
#include <iostream>

#include "absl/strings/str_format.h"
#include "client/cli/output/text.h"

namespace npulink::cli {
namespace {

constexpr std::array kResultMarks = {"ok", "WARN", "FAIL"};
constexpr std::array kResultNames = {"ok", "warning", "failed"};
constexpr size_t kDetailColumn = 19;

// The first line follows the label, and the others line up with it.
void ShowBeside(std::string label, const std::string& text) {
  for (const std::string& line : Wrap(text, kColumns - kDetailColumn)) {
    label.resize(kDetailColumn, ' ');
    std::cout << std::exchange(label, "") << line << '\n';
  }
}

}  // namespace

void Findings::Add(Result result, const char* check, std::string detail, std::string fix) {
  if (shown_) {
    ShowBeside(absl::StrFormat("%-6s%s", kResultMarks.at(static_cast<size_t>(result)), check),
               detail);
    if (!fix.empty())
      ShowBeside(absl::StrFormat("%*s", static_cast<int>(kDetailColumn), "fix: "), fix);
    std::cout.flush();
  }
  findings_.push_back({result, check, std::move(detail), std::move(fix)});
}

void Findings::Continue(const std::string& detail) {
  if (shown_) ShowBeside("", detail);
  findings_.back().detail += "; " + detail;
}

size_t Findings::Count(Result result) const {
  return std::ranges::count(findings_, result, &Finding::result);
}

void Findings::Write(JsonWriter& json) const {
  json.StartArray();
  for (const Finding& finding : findings_) {
    json.StartObject();
    json.Key("check");
    json.String(finding.check);
    json.Key("result");
    json.String(kResultNames.at(static_cast<size_t>(finding.result)));
    // A path need not be UTF-8.
    json.Key("detail");
    json.String(ForTerminal(finding.detail));
    json.Key("fix");
    json.String(ForTerminal(finding.fix));
    json.EndObject();
  }
  json.EndArray();
}

}  // namespace npulink::cli
