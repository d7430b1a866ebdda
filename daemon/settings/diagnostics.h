// Puts the problems of a file that the daemon reads in its log.

#ifndef NPULINK_DAEMON_SETTINGS_DIAGNOSTICS_H_
#define NPULINK_DAEMON_SETTINGS_DIAGNOSTICS_H_

#include <vector>

#include "absl/strings/string_view.h"
#include "config/diagnostic.h"

namespace npulink::daemon {

// Errors first. If there are many, `advice` says how to see the rest.
void LogDiagnostics(std::vector<config::Diagnostic> diagnostics,
                    absl::string_view advice = "`npulink config check` shows them all");

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_SETTINGS_DIAGNOSTICS_H_
