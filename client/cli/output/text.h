// Output for people. It fits 80 columns, and no text in it can act on the terminal.

#ifndef NPULINK_CLIENT_CLI_OUTPUT_TEXT_H_
#define NPULINK_CLIENT_CLI_OUTPUT_TEXT_H_

#include <cstddef>
#include <cstdint>
#include <ostream>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace npulink::cli {

inline constexpr size_t kColumns = 80;

// Writes as \xNN each byte that is no part of a visible character in the user's locale.
std::string ForTerminal(absl::string_view text);

// Gives "1 node" or "2 nodes".
std::string Counted(size_t count, absl::string_view noun);

// Printable lines of at most `columns`, broken at spaces where there are any. At least one.
std::vector<std::string> Wrap(absl::string_view text, size_t columns);

// Printable, and at most `columns` wide. If it is cut, it ends with "...".
std::string Clip(absl::string_view text, size_t columns);

// Such as "3 min" or "2 h 5 min".
std::string Duration(uint32_t seconds);

// Such as "40 ms", "2.3 s" or "3 min".
std::string Milliseconds(uint64_t milliseconds);

// Such as "288 MB", in powers of 1000.
std::string Bytes(uint64_t bytes);

// If the columns do not fit, the widest ones continue on further lines. Nothing is cut off.
class Table {
 public:
  // A table with no headings is a list of labelled values.
  explicit Table(std::vector<std::string> headings = {});

  // The note, if any, goes beneath the row.
  void Add(std::vector<std::string> cells, std::string note = "");

  // For a view with a fixed height: one line for each row, without its note. What does not fit is
  // cut. `columns` is at least kColumns.
  std::vector<std::string> ClippedLines(size_t columns) const;

  friend std::ostream& operator<<(std::ostream& out, const Table& table);

 private:
  struct Row {
    std::vector<std::string> cells;
    std::string note;
  };

  std::vector<size_t> Widths(size_t columns) const;

  std::vector<Row> rows_;
};

}  // namespace npulink::cli

#endif  // NPULINK_CLIENT_CLI_OUTPUT_TEXT_H_
