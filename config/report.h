// Collects the problems of one file, in any order, and gives them back in file order.

#ifndef NPULINK_CONFIG_REPORT_H_
#define NPULINK_CONFIG_REPORT_H_

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "config/diagnostic.h"
#include "config/json.h"
#include "config/text.h"

namespace npulink::config {

// Of each severity, the first so many in the file are kept, and one last diagnostic counts the
// rest.
inline constexpr size_t kMaxDiagnostics = 1000;

class Report {
 public:
  using Severity = Diagnostic::Severity;

  // Decodes `bytes`, which must outlive it. Past the size limit, it has failed and has no text.
  Report(absl::string_view bytes, absl::string_view file);
  Report(const Report&) = delete;
  Report& operator=(const Report&) = delete;

  absl::string_view text() const { return text_; }
  size_t errors() const { return Of(Severity::kError).count; }
  bool failed() const { return errors() > 0; }

  // The cause is given in pieces, as to absl::StrCat. A piece may also be a function that returns
  // one, which is called only if the problem is kept.
  template <typename... Pieces>
  void Error(const JsonValue& at, const Pieces&... cause) {
    AddAt(Severity::kError, at, cause...);
  }
  template <typename... Pieces>
  void Warn(const JsonValue& at, const Pieces&... cause) {
    AddAt(Severity::kWarning, at, cause...);
  }
  // For what is not a JSON value. `Place{}` is the file as a whole.
  void Add(Severity severity, Place place, absl::string_view path, absl::string_view cause);
  // The error for a file past kMaxFileBytes.
  void TooLarge();

  // The value is dropped if there is an error.
  template <typename Value>
  Reading<Value> Finish(Value value) {
    if (failed()) return Refuse<Value>();
    return {std::move(value), TakeDiagnostics()};
  }
  template <typename Value>
  Reading<Value> Refuse() {
    return {std::nullopt, TakeDiagnostics()};
  }

 private:
  struct Problem {
    // The offset, and then the order of arrival.
    std::pair<uint32_t, size_t> order;
    Diagnostic diagnostic;
  };
  struct Problems {
    // A heap, with the last in the file on top.
    std::vector<Problem> kept;
    size_t count = 0;
  };

  template <typename Piece>
  static decltype(auto) Evaluate(const Piece& piece) {
    if constexpr (std::is_invocable_v<Piece>) {
      return piece();
    } else {
      return piece;
    }
  }
  template <typename... Pieces>
  void AddAt(Severity severity, const JsonValue& at, const Pieces&... cause) {
    if (CountIfPastCap(severity, at.place())) return;
    Add(severity, at.place(), at.Path(), absl::StrCat(Evaluate(cause)...));
  }
  bool CountIfPastCap(Severity severity, const Place& place);
  std::vector<Diagnostic> TakeDiagnostics();
  const Problems& Of(Severity severity) const { return problems_[static_cast<size_t>(severity)]; }
  Problems& Of(Severity severity) { return problems_[static_cast<size_t>(severity)]; }

  std::string file_;
  std::string decoded_;
  absl::string_view text_;
  std::array<Problems, 2> problems_;
};

}  // namespace npulink::config

#endif  // NPULINK_CONFIG_REPORT_H_
