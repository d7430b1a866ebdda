#include "config/report.h"

#include <algorithm>
#include <iterator>

#include "proto/base/text.h"

namespace npulink::config {
namespace {

// The part of the line that is shown on either side of the position.
constexpr size_t kExcerptReachBytes = 100;

bool IsFollowingByte(char c) { return (c & 0xC0) == 0x80; }

void FillExcerpt(absl::string_view text, size_t offset, Diagnostic& diagnostic) {
  offset = std::min(offset, text.size());
  const size_t start = offset - std::min(offset, kExcerptReachBytes);
  absl::string_view before = text.substr(start, offset - start);
  const size_t line_break = before.find_last_of("\r\n");
  const bool cut_before = line_break == absl::string_view::npos && start > 0;
  if (line_break != absl::string_view::npos) before.remove_prefix(line_break + 1);
  while (cut_before && !before.empty() && IsFollowingByte(before.front())) before.remove_prefix(1);

  absl::string_view after = text.substr(offset, kExcerptReachBytes + 1);
  after = after.substr(0, after.find_first_of("\r\n"));
  const bool cut_after = after.size() > kExcerptReachBytes;
  if (cut_after) {
    while (after.size() > 1 && IsFollowingByte(after.back())) after.remove_suffix(1);
    after.remove_suffix(1);
  }

  diagnostic.excerpt =
      absl::StrCat(cut_before ? "..." : "", base::Printable(before, base::Escapes::kReplacement));
  diagnostic.excerpt_column =
      std::ranges::count_if(diagnostic.excerpt, [](char c) { return !IsFollowingByte(c); });
  absl::StrAppend(&diagnostic.excerpt, base::Printable(after, base::Escapes::kReplacement),
                  cut_after ? "..." : "");
}

const char* SeverityName(Diagnostic::Severity severity) {
  return severity == Diagnostic::Severity::kError ? "error" : "warning";
}

}  // namespace

std::string Diagnostic::ToString() const {
  const std::string where =
      position.line == 0 ? "" : absl::StrCat(":", position.line, ":", position.column);
  return absl::StrCat(file, where, ": ", SeverityName(severity), ": ", path,
                      path.empty() ? "" : ": ", cause);
}

Report::Report(absl::string_view bytes, absl::string_view file) : file_(base::Printable(file)) {
  if (bytes.size() > kMaxFileBytes) {
    TooLarge();
  } else {
    text_ = DecodeText(bytes, decoded_);
  }
}

void Report::TooLarge() {
  Add(Severity::kError, {}, "",
      absl::StrCat("the file is too large: the size limit is ", kMaxFileBytes >> 20, " MiB"));
}

bool Report::CountIfPastCap(Severity severity, const Place& place) {
  Problems& problems = Of(severity);
  if (problems.kept.size() < kMaxDiagnostics || place.offset < problems.kept.front().order.first) {
    return false;
  }
  ++problems.count;
  return true;
}

void Report::Add(Severity severity, Place place, absl::string_view path, absl::string_view cause) {
  if (CountIfPastCap(severity, place)) return;
  Problem problem{.order = {place.offset, errors() + Of(Severity::kWarning).count},
                  .diagnostic = {.severity = severity,
                                 .file = file_,
                                 .position = place.position,
                                 .path = base::Printable(path),
                                 .cause = base::Printable(cause)}};
  if (place.position.line != 0) FillExcerpt(text_, place.offset, problem.diagnostic);

  auto& [kept, count] = Of(severity);
  ++count;
  if (kept.size() == kMaxDiagnostics) {
    std::ranges::pop_heap(kept, {}, &Problem::order);
    kept.pop_back();
  }
  kept.push_back(std::move(problem));
  std::ranges::push_heap(kept, {}, &Problem::order);
}

std::vector<Diagnostic> Report::TakeDiagnostics() {
  std::vector<Problem> all;
  for (Problems& problems : problems_) std::ranges::move(problems.kept, std::back_inserter(all));
  std::ranges::sort(all, {}, &Problem::order);

  std::vector<Diagnostic> diagnostics;
  diagnostics.reserve(all.size() + problems_.size());
  for (Problem& problem : all) diagnostics.push_back(std::move(problem.diagnostic));
  for (const Severity severity : {Severity::kWarning, Severity::kError}) {
    if (Of(severity).count <= kMaxDiagnostics) continue;
    const size_t rest = Of(severity).count - kMaxDiagnostics;
    diagnostics.push_back({.severity = severity,
                           .file = file_,
                           .cause = absl::StrCat(rest, " more ", SeverityName(severity),
                                                 rest == 1 ? " is" : "s are", " not shown")});
  }
  problems_ = {};
  return diagnostics;
}

}  // namespace npulink::config
