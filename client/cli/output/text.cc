#include "client/cli/output/text.h"

#include <algorithm>
#include <cwchar>
#include <numeric>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "proto/base/text.h"

namespace npulink::cli {
namespace {

constexpr size_t kGap = 2;
constexpr size_t kNoteIndent = 4;

// A character as it is shown.
struct Glyph {
  std::string text;
  size_t columns = 0;
};

std::vector<Glyph> Glyphs(absl::string_view text) {
  std::vector<Glyph> glyphs;
  while (!text.empty()) {
    const base::Character character = base::FirstCharacter(text);
    // The width is negative for what the locale cannot show.
    const int width = wcwidth(static_cast<wchar_t>(character.code));
    std::string shown =
        base::Printable(text.substr(0, character.size),
                        width > 0 ? base::Escapes::kHex : base::Escapes::kHexBeyondAscii);
    const size_t columns = shown.size() == character.size ? width : shown.size();
    glyphs.push_back({std::move(shown), columns});
    text.remove_prefix(character.size);
  }
  return glyphs;
}

size_t Width(absl::string_view text) {
  size_t columns = 0;
  for (const Glyph& glyph : Glyphs(text)) columns += glyph.columns;
  return columns;
}

std::string Join(std::vector<Glyph>::const_iterator first, std::vector<Glyph>::const_iterator end) {
  std::string text;
  for (; first != end; ++first) text += first->text;
  return text;
}

}  // namespace

std::string ForTerminal(absl::string_view text) {
  const std::vector<Glyph> glyphs = Glyphs(text);
  return Join(glyphs.begin(), glyphs.end());
}

std::string Counted(size_t count, absl::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

std::vector<std::string> Wrap(absl::string_view text, size_t columns) {
  const std::vector<Glyph> glyphs = Glyphs(text);
  std::vector<std::string> lines;
  for (auto first = glyphs.begin(); first != glyphs.end();) {
    auto end = first + 1;
    for (size_t used = first->columns; end != glyphs.end() && used + end->columns <= columns;) {
      used += (end++)->columns;
    }
    auto space = end;
    while (space != glyphs.end() && space != first && space->text != " ") --space;
    const bool at_space = space != glyphs.end() && space != first;
    lines.push_back(Join(first, at_space ? space : end));
    first = at_space ? space + 1 : end;
  }
  if (lines.empty()) lines.emplace_back();
  return lines;
}

std::string Clip(absl::string_view text, size_t columns) {
  if (Width(text) <= columns) return ForTerminal(text);
  const std::string mark(std::min<size_t>(columns, 3), '.');
  const std::vector<Glyph> glyphs = Glyphs(text);
  auto end = glyphs.begin();
  for (size_t used = mark.size(); used + end->columns <= columns;) used += (end++)->columns;
  return Join(glyphs.begin(), end) + mark;
}

std::string Duration(uint32_t seconds) {
  const uint32_t minutes = seconds / 60;
  const uint32_t hours = minutes / 60;
  if (minutes == 0) return absl::StrCat(seconds, " s");
  if (hours == 0) return absl::StrCat(minutes, " min");
  if (hours < 24) return absl::StrCat(hours, " h ", minutes % 60, " min");
  return absl::StrCat(hours / 24, " d ", hours % 24, " h");
}

std::string Milliseconds(uint64_t milliseconds) {
  if (milliseconds < 1000) return absl::StrCat(milliseconds, " ms");
  if (milliseconds >= 60'000) return Duration(milliseconds / 1000);
  return absl::StrCat(milliseconds / 1000, ".", milliseconds / 100 % 10, " s");
}

std::string Bytes(uint64_t bytes) {
  if (bytes < 1000) return absl::StrFormat("%d B", bytes);
  double value = static_cast<double>(bytes) / 1000;
  const char* prefix = "kMGTPE";
  for (; value >= 999.5; ++prefix) value /= 1000;
  return absl::StrFormat("%.3g %cB", value, *prefix);
}

Table::Table(std::vector<std::string> headings) {
  if (!headings.empty()) Add(std::move(headings));
}

void Table::Add(std::vector<std::string> cells, std::string note) {
  rows_.push_back({std::move(cells), std::move(note)});
}

std::vector<size_t> Table::Widths(size_t columns) const {
  std::vector<size_t> widths;
  for (const Row& row : rows_) {
    widths.resize(std::max(widths.size(), row.cells.size()));
    for (size_t i = 0; i < row.cells.size(); ++i) {
      widths[i] = std::clamp(Width(row.cells[i]), widths[i], columns);
    }
  }
  while (std::accumulate(widths.begin(), widths.end(), kGap * widths.size()) > columns + kGap) {
    --*std::ranges::max_element(widths);
  }
  return widths;
}

std::vector<std::string> Table::ClippedLines(size_t columns) const {
  const std::vector<size_t> widths = Widths(columns);
  std::vector<std::string> lines;
  for (const Row& row : rows_) {
    std::string& line = lines.emplace_back();
    for (size_t i = 0; i < row.cells.size(); ++i) {
      const std::string cell = Clip(row.cells[i], widths[i]);
      line.append(cell).append(widths[i] + kGap - Width(cell), ' ');
    }
    absl::StripTrailingAsciiWhitespace(&line);
  }
  return lines;
}

std::ostream& operator<<(std::ostream& out, const Table& table) {
  const std::vector<size_t> widths = table.Widths(kColumns);
  for (const Table::Row& row : table.rows_) {
    std::vector<std::string> lines;
    size_t start = 0;
    for (size_t i = 0; i < row.cells.size(); start += widths[i++] + kGap) {
      const std::vector<std::string> parts = Wrap(row.cells[i], widths[i]);
      lines.resize(std::max(lines.size(), parts.size()));
      for (size_t line = 0; line < parts.size(); ++line) {
        lines[line].append(start - std::min(start, Width(lines[line])), ' ').append(parts[line]);
      }
    }
    for (const std::string& line : lines) out << absl::StripTrailingAsciiWhitespace(line) << '\n';
    if (row.note.empty()) continue;
    for (const std::string& line : Wrap(row.note, kColumns - kNoteIndent)) {
      out << std::string(kNoteIndent, ' ') << line << '\n';
    }
  }
  return out;
}

}  // namespace npulink::cli
