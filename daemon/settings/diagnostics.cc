#include "daemon/settings/diagnostics.h"

#include <algorithm>

#include "daemon/process/log.h"

namespace npulink::daemon {

void LogDiagnostics(std::vector<config::Diagnostic> diagnostics, absl::string_view advice) {
  constexpr size_t kMaxLogged = 20;
  const auto is_error = [](const config::Diagnostic& diagnostic) {
    return diagnostic.severity == config::Diagnostic::Severity::kError;
  };
  std::ranges::stable_partition(diagnostics, is_error);
  const size_t shown = std::min(diagnostics.size(), kMaxLogged);
  for (size_t i = 0; i < shown; ++i) {
    const config::Diagnostic& one = diagnostics[i];
    const config::Position& at = one.position;
    Log(is_error(one) ? Level::kError : Level::kWarning, one.file,
        at.line == 0 ? "" : absl::StrCat(":", at.line, ":", at.column), ": ", one.path,
        one.path.empty() ? "" : ": ", one.cause);
  }
  if (shown < diagnostics.size())
    Log(Level::kWarning, diagnostics.size() - shown, " more; ", advice);
}

}  // namespace npulink::daemon
