// What `demo` and `bench` share.

#ifndef NPULINK_CLIENT_CLI_MEASURING_H_
#define NPULINK_CLIENT_CLI_MEASURING_H_

#include <string>

#include "absl/status/statusor.h"
#include "client/cli/command.h"
#include "client/cli/harness/harness.h"

namespace npulink::cli {

Parameter PoolOption();
// The named workload, in the pool that PoolOption() asks for.
absl::StatusOr<harness::Workload> WorkloadNamed(const std::string& name,
                                                const Arguments& arguments);

// Uses the npulinkd beside this program, and shows a progress bar if stderr is a terminal. No error
// is kInvalidArgument.
absl::StatusOr<harness::Measurement> Measure(harness::Plan plan);

// What each choice is called on the command line and in reports.
struct ScenarioNames {
  std::string workload;
  std::string memory;
  std::string operation;
};

// As JSON if the arguments ask for it. Returns the measurement's verdict.
absl::Status PrintMeasurement(const Arguments& arguments, const ScenarioNames& names,
                              const harness::Workload& workload,
                              const harness::Measurement& measurement);

}  // namespace npulink::cli

#endif  // NPULINK_CLIENT_CLI_MEASURING_H_
