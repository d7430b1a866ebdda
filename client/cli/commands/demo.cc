#include <iostream>

#include "client/cli/command.h"
#include "client/cli/measuring.h"
#include "proto/base/status_macros.h"

namespace npulink::cli {
namespace {

absl::Status Demo(const Arguments& arguments) {
  harness::Plan plan{.scenario = {.transport = harness::Transport::kTcp,
                                  .memory = harness::Memory::kDevice,
                                  .operation = harness::Operation::kPull},
                     .runs = 5};
  ASSIGN_OR_RETURN(plan.scenario.workload, WorkloadNamed("r1", arguments));
  if (!arguments.Flag("--json")) {
    std::cout << "A decode process links to a prefill process, pulls DeepSeek-R1's KV cache and\n"
                 "unlinks. Each has a daemon of its own, on 127.0.0.2 and 127.0.0.1.\n\n"
              << std::flush;
  }
  ASSIGN_OR_RETURN(const harness::Measurement measurement, cli::Measure(plan));
  return PrintMeasurement(arguments, {"r1", "device", "pull"}, plan.scenario.workload, measurement);
}

const Registration kDemo({
    .name = "demo",
    .summary = "Link, pull a KV cache and unlink, on two new daemons",
    .parameters = {PoolOption(), JsonFlag()},
    .run = Demo,
});

}  // namespace
}  // namespace npulink::cli
