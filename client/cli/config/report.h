// Tells the user what is wrong with a file.

#ifndef NPULINK_CLIENT_CLI_CONFIG_REPORT_H_
#define NPULINK_CLIENT_CLI_CONFIG_REPORT_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/cli/output/text.h"
#include "config/diagnostic.h"

namespace npulink::cli {

enum class Warnings : uint8_t { kShow, kOnlyCount };

// Writes each problem to standard error, with its line and a caret. kInvalidArgument if any is an
// error.
absl::Status ReportProblems(const std::vector<config::Diagnostic>& problems, Warnings warnings);

template <typename Value>
absl::StatusOr<Value> Reported(config::Reading<Value> reading,
                               Warnings warnings = Warnings::kShow) {
  const absl::Status status = ReportProblems(reading.diagnostics, warnings);
  if (!status.ok()) return status;
  return *std::move(reading.value);
}

}  // namespace npulink::cli

#endif  // NPULINK_CLIENT_CLI_CONFIG_REPORT_H_
