#include <iostream>

#include "absl/strings/str_cat.h"
#include "client/cli/command.h"
#include "client/cli/measuring.h"
#include "client/cli/output/text.h"
#include "proto/base/status_macros.h"

namespace npulink::cli {
namespace {

using harness::Memory;
using harness::Operation;
using harness::Transport;

constexpr uint64_t kMostRuns = 1000;
// A NIC moves the default pool in seconds. Soft-RoCE may be a hundred times slower.
constexpr uint64_t kSoftRocePoolBytes = 64 << 20;
// What a daemon may pin beside its pool: queues, and rings for private memory.
constexpr uint64_t kPinnedBesidePool = 16 << 20;

absl::StatusOr<harness::Scenario> ScenarioOf(const Arguments& arguments) {
  harness::Scenario scenario;
  ASSIGN_OR_RETURN(scenario.workload, WorkloadNamed(arguments.Text("--workload"), arguments));
  ASSIGN_OR_RETURN(scenario.transport,
                   arguments.Choice<Transport>("--transport", {{"shm", Transport::kShm},
                                                               {"tcp", Transport::kTcp},
                                                               {"roce", Transport::kRoce}}));
  ASSIGN_OR_RETURN(scenario.memory,
                   arguments.Choice<Memory>(
                       "--memory", {{"device", Memory::kDevice}, {"private", Memory::kPrivate}}));
  ASSIGN_OR_RETURN(scenario.operation,
                   arguments.Choice<Operation>(
                       "--op", {{"pull", Operation::kPull}, {"push", Operation::kPush}}));
  return scenario;
}

// Finds the rail, fits the pool to it, and tells the user both.
absl::Status PrepareRoce(harness::Plan& plan) {
  ASSIGN_OR_RETURN(const harness::RoceRail rail, harness::FindRoceRail());
  plan.rail = rail;
  harness::Workload& workload = plan.scenario.workload;
  std::string shrunk;
  const auto shrink = [&](uint64_t most_bytes, const std::string& reason) {
    const uint64_t before = workload.pool_bytes();
    workload.Shrink(most_bytes);
    if (workload.pool_bytes() == before) return;
    shrunk = absl::StrCat("The pool is shrunk to ", Bytes(workload.pool_bytes()), ", because ",
                          reason, ".\n");
  };
  if (rail[0].software || rail[1].software) shrink(kSoftRocePoolBytes, "Soft-RoCE is slow");
  if (const std::optional<uint64_t> limit = harness::RaiseLockedMemoryLimit()) {
    const std::string reason = "the locked-memory limit is " + Bytes(*limit);
    shrink(*limit - std::min(*limit, kPinnedBesidePool), reason);
    if (workload.pool_bytes() + kPinnedBesidePool > *limit) {
      return absl::ResourceExhaustedError(absl::StrCat(
          reason, ", too low for the daemons and a pool of ", Bytes(workload.pool_bytes()),
          "; raise it (ulimit -l, or memlock in /etc/security/limits.conf), or run as root"));
    }
  }
  std::cerr << "Prefill is on " << rail[0].device << " (" << rail[0].ip << "), and decode on "
            << rail[1].device << " (" << rail[1].ip << ").\n"
            << shrunk;
  return absl::OkStatus();
}

absl::Status Bench(const Arguments& arguments) {
  harness::Plan plan;
  ASSIGN_OR_RETURN(plan.scenario, ScenarioOf(arguments));
  ASSIGN_OR_RETURN(plan.runs, arguments.Number("--runs", 1, kMostRuns));
  plan.encrypted = arguments.Flag("--encrypt");
  if (plan.encrypted && plan.scenario.transport != Transport::kTcp) {
    return absl::InvalidArgumentError("only tcp is encrypted, so --encrypt needs --transport tcp");
  }
  switch (plan.scenario.transport) {
    case Transport::kShm:
      plan.rivals = {harness::kMemcpy.name};
      break;
    case Transport::kTcp:
      plan.rivals = {harness::kSocket.name};
      break;
    case Transport::kRoce:
      RETURN_IF_ERROR(PrepareRoce(plan));
      break;
  }
  ASSIGN_OR_RETURN(const harness::Measurement measurement, cli::Measure(plan));
  return PrintMeasurement(
      arguments, {arguments.Text("--workload"), arguments.Text("--memory"), arguments.Text("--op")},
      plan.scenario.workload, measurement);
}

const Registration kBench({
    .name = "bench",
    .summary = "Measure transfers against memcpy or a bare socket",
    .parameters = {{"--workload", "NAME", "r1, glm5, or a block size in bytes", "r1"},
                   {"--transport", "NAME", "shm in one daemon, or tcp or roce between two", "tcp"},
                   {"--memory", "KIND", "device, or private for malloc", "device"},
                   {"--op", "pull|push", "Decode pulls, or prefill pushes", "pull"},
                   {"--encrypt", "", "Encrypt tcp, as on a network that is not trusted"},
                   {"--runs", "N", "How many runs count", "9"},
                   PoolOption(),
                   JsonFlag()},
    .run = Bench,
});

}  // namespace
}  // namespace npulink::cli
