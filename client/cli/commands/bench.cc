#include "client/cli/command.h"
#include "client/cli/measuring.h"
#include "proto/ipc/status_macros.h"

namespace npulink::cli {
namespace {

using harness::Memory;
using harness::Operation;
using harness::Transport;

constexpr uint64_t kMostRuns = 1000;

absl::StatusOr<harness::Scenario> ScenarioOf(const Arguments& arguments) {
  harness::Scenario scenario;
  ASSIGN_OR_RETURN(scenario.workload, WorkloadNamed(arguments.Text("--workload"), arguments));
  ASSIGN_OR_RETURN(scenario.transport,
                   arguments.Choice<Transport>(
                       "--transport", {{"shm", Transport::kShm}, {"tcp", Transport::kTcp}}));
  ASSIGN_OR_RETURN(scenario.memory,
                   arguments.Choice<Memory>(
                       "--memory", {{"device", Memory::kDevice}, {"private", Memory::kPrivate}}));
  ASSIGN_OR_RETURN(scenario.operation,
                   arguments.Choice<Operation>(
                       "--op", {{"pull", Operation::kPull}, {"push", Operation::kPush}}));
  return scenario;
}

absl::Status Bench(const Arguments& arguments) {
  harness::Plan plan;
  ASSIGN_OR_RETURN(plan.scenario, ScenarioOf(arguments));
  ASSIGN_OR_RETURN(plan.runs, arguments.Number("--runs", 1, kMostRuns));
  plan.rivals = {plan.scenario.transport == Transport::kShm ? harness::kMemcpy.name
                                                            : harness::kSocket.name};
  ASSIGN_OR_RETURN(const harness::Measurement measurement, cli::Measure(plan));
  return PrintMeasurement(
      arguments, {arguments.Text("--workload"), arguments.Text("--memory"), arguments.Text("--op")},
      plan.scenario.workload, measurement);
}

const Registration kBench({
    .name = "bench",
    .summary = "Measure transfers against memcpy or a bare socket",
    .parameters = {{"--workload", "NAME", "r1, glm5, or a block size in bytes", "r1"},
                   {"--transport", "shm|tcp", "Within one daemon, or between two", "tcp"},
                   {"--memory", "KIND", "device, or private for malloc", "device"},
                   {"--op", "pull|push", "Decode pulls, or prefill pushes", "pull"},
                   {"--runs", "N", "How many runs count", "9"},
                   PoolOption(),
                   JsonFlag()},
    .run = Bench,
});

}  // namespace
}  // namespace npulink::cli
