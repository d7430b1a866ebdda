#include "client/cli/config/report.h"

#include <algorithm>
#include <cstdlib>
#include <cwchar>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/output/text.h"
#include "config/text.h"
#include "proto/base/text.h"

namespace npulink::cli {
namespace {

constexpr absl::string_view kElision = "...";

struct ShownCharacter {
  std::string text;
  size_t columns = 0;
};

std::vector<ShownCharacter> ShownCharacters(absl::string_view utf8) {
  std::vector<ShownCharacter> characters;
  while (!utf8.empty()) {
    const size_t bytes = base::FirstCharacter(utf8).size;
    std::string text = ForTerminal(utf8.substr(0, bytes));
    std::wstring wide(text.size(), L'\0');
    const int columns =
        wcswidth(wide.data(), std::mbstowcs(wide.data(), text.c_str(), wide.size()));
    characters.push_back({std::move(text), static_cast<size_t>(columns)});
    utf8.remove_prefix(bytes);
  }
  return characters;
}

// As much of the line as fits around the position, and the caret beneath it.
std::string ExcerptWithCaret(const config::Diagnostic& problem) {
  const std::vector<ShownCharacter> line = ShownCharacters(problem.excerpt);
  const std::string gutter = absl::StrFormat("%5d ", problem.position.line);
  const size_t room = kColumns - gutter.size() - 2 - 2 * kElision.size();
  const size_t at = std::min<size_t>(problem.excerpt_column, line.size());
  size_t first = at;
  size_t end = at;
  size_t before = 0;
  size_t after = 0;
  // The two sides grow by turns.
  for (bool grew = true; grew;) {
    grew = end < line.size() && before + after + line[end].columns <= room;
    if (grew) after += line[end++].columns;
    if (first > 0 && before + after + line[first - 1].columns <= room) {
      before += line[--first].columns;
      grew = true;
    }
  }
  std::string text(first > 0 ? kElision : "");
  const std::string indent(text.size() + before, ' ');
  for (size_t i = first; i < end; ++i) text += line[i].text;
  return absl::StrCat(gutter, "| ", text, end < line.size() ? kElision : "", "\n",
                      std::string(gutter.size(), ' '), "| ", indent, "^\n");
}

}  // namespace

absl::Status ReportProblems(const std::vector<config::Diagnostic>& problems, Warnings warnings) {
  size_t errors = 0;
  std::string text;
  for (const config::Diagnostic& problem : problems) {
    const bool is_error = problem.severity == config::Diagnostic::Severity::kError;
    errors += is_error ? 1 : 0;
    if (!is_error && warnings == Warnings::kOnlyCount) continue;
    // Never wrapped, since editors and grep read it as one line.
    absl::StrAppend(&text, ForTerminal(problem.ToString()), "\n",
                    problem.excerpt.empty() ? "" : ExcerptWithCaret(problem));
  }
  std::cerr << text;
  const std::string warned = Counted(problems.size() - errors, "warning");
  if (errors > 0) {
    return absl::InvalidArgumentError(absl::StrCat(Counted(errors, "error"), " and ", warned));
  }
  if (warnings == Warnings::kOnlyCount && !problems.empty()) {
    std::cerr << "npulink: the file has " << warned << "; see `npulink config check`\n";
  }
  return absl::OkStatus();
}

}  // namespace npulink::cli
