#include "client/cli/harness/harness.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <memory>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "client/cli/harness/process.h"
#include "client/cli/harness/worker.h"
#include "proto/base/status_macros.h"

namespace npulink::harness {
namespace {

using Step = Order::Step;

const char* RoleOf(Side side) { return side == Side::kPrefill ? "prefill" : "decode"; }

// Refuses what would otherwise wake the kernel's out-of-memory killer.
absl::Status CheckMemory(const Plan& plan) {
  const uint64_t pools =
      2 + plan.rivals.size() - std::ranges::count(plan.rivals, std::string(kSocket.name));
  const uint64_t needed_mib = pools * plan.scenario.workload.pool_bytes() >> 20;
  std::ifstream meminfo("/proc/meminfo");
  std::string key;
  for (uint64_t kib = 0; meminfo >> key >> kib;) {
    if (key == "MemAvailable:" && kib >> 10 < needed_mib) {
      return absl::ResourceExhaustedError(
          absl::StrCat(pools, " pools need ", needed_mib, " MiB of memory, and only ", kib >> 10,
                       " MiB is available; choose a smaller --pool-mib"));
    }
    meminfo.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return absl::OkStatus();
}

class Conductor {
 public:
  Conductor(const Plan& plan, const Testbed& testbed) : plan_(plan), testbed_(testbed) {}

  absl::StatusOr<Measurement> Run() {
    RETURN_IF_ERROR(StartWorkers());
    const Operation operation = plan_.scenario.operation;
    Measurement measurement{.figures = {{kNpulink.name, operation}}};
    for (const std::string& rival : plan_.rivals) measurement.figures.push_back({rival, operation});
    const size_t contenders = measurement.figures.size();
    for (Figures& figures : measurement.figures) {
      RETURN_IF_ERROR(Do(Step::kOpen, figures).status());
      ASSIGN_OR_RETURN(figures.link_seconds, Do(Step::kLink, figures));
    }
    for (const std::string& name : plan_.also_pushing) {
      measurement.figures.push_back({name, Operation::kPush});
    }
    const int node = plan_.scenario.NodeOf(Side::kDecode);
    ASSIGN_OR_RETURN(std::tie(measurement.transport, measurement.encrypted),
                     testbed_.TransportInUse(node));

    measurement.verdict = TakeTurns(measurement.figures);
    if (absl::IsDataLoss(measurement.verdict)) {
      for (Figures& figures : measurement.figures) figures.gb_per_second.clear();
      return measurement;
    }
    RETURN_IF_ERROR(measurement.verdict);

    for (Figures& figures : absl::MakeSpan(measurement.figures).first(contenders)) {
      ASSIGN_OR_RETURN(figures.unlink_seconds, Do(Step::kUnlink, figures));
    }
    return measurement;
  }

  // A crash explains more than the errors that it causes in the survivors.
  absl::Status Explain(const absl::Status& failure) const {
    // A dying process closes its sockets a little before it can be waited for.
    constexpr std::chrono::milliseconds kGrace{250};
    RETURN_IF_ERROR(DeferredSignals::Check());
    RETURN_IF_ERROR(testbed_.CheckRunning(kGrace));
    for (Process* const worker : {prefill_.get(), decode_.get()}) {
      if (worker != nullptr) RETURN_IF_ERROR(worker->CheckRunning(kGrace));
    }
    return failure;
  }

  absl::Status StopWorkers() const {
    RETURN_IF_ERROR(decode_->Stop());
    return prefill_->Stop();
  }

 private:
  absl::StatusOr<std::unique_ptr<Process>> Spawn(Side side, const Wire& peer) const {
    const int node = plan_.scenario.NodeOf(side);
    return Process::Spawn(
        {.name = absl::StrCat("the ", RoleOf(side), " process"),
         .command = testbed_.host(node).Command(plan_.programs.Helper(RoleOf(side))),
         .variables = {{"NPULINK_SOCKET", testbed_.socket(node)}},
         .peer = &peer});
  }

  absl::Status StartWorkers() {
    ASSIGN_OR_RETURN(const auto peers, Wire::Pair());
    ASSIGN_OR_RETURN(prefill_, Spawn(Side::kPrefill, peers.first));
    ASSIGN_OR_RETURN(decode_, Spawn(Side::kDecode, peers.second));
    Briefing briefing{plan_.scenario};
    for (int node = 0; node <= plan_.scenario.NodeOf(Side::kDecode); ++node) {
      briefing.ips.at(node) = FixedText<64>(testbed_.host(node).ip);
    }
    return AskBoth(briefing).status();
  }

  absl::Status TakeTurns(std::vector<Figures>& contenders) {
    const uint32_t runs = kRunsPerPass + plan_.runs;
    uint32_t done = 0;
    const auto report = [&] {
      if (plan_.on_progress) plan_.on_progress(done++, runs * contenders.size());
    };
    report();
    for (uint32_t run = 0; run < runs; ++run) {
      for (Figures& figures : contenders) {
        const double cpu_before = CpuSeconds();
        ASSIGN_OR_RETURN(const double seconds, Do(Step::kMove, figures, run));
        const double cpu = CpuSeconds() - cpu_before;
        if (const absl::Status check = Do(Step::kCheckDestination, figures, run).status();
            !check.ok()) {
          return {check.code(), absl::StrCat("after run ", run + 1, " of ", figures.contender, ": ",
                                             check.message())};
        }
        const double gb = static_cast<double>(plan_.scenario.workload.run_bytes()) / 1e9;
        if (run >= kRunsPerPass) {
          figures.gb_per_second.push_back(gb / seconds);

          figures.cpu_seconds_per_gb += cpu / gb / plan_.runs;
        }
        report();
      }
    }
    for (const Figures& figures : contenders) {
      RETURN_IF_ERROR(Do(Step::kCheckSource, figures).status());
    }
    return absl::OkStatus();
  }

  double CpuSeconds() const {
    return prefill_->CpuSeconds() + decode_->CpuSeconds() + testbed_.CpuSeconds();
  }

  absl::StatusOr<double> Do(Step step, const Figures& of, uint32_t run = 0) {
    return AskBoth(Order{step, decltype(Order::contender)(of.contender), run, of.operation});
  }

  // Gives the slower worker's seconds.
  template <typename Message>
  absl::StatusOr<double> AskBoth(const Message& message) {
    // If one has died, waiting for its reply tells how.
    prefill_->wire().Send(message).IgnoreError();
    decode_->wire().Send(message).IgnoreError();
    ASSIGN_OR_RETURN(const auto replies, Process::Replies({prefill_.get(), decode_.get()}));
    return std::max(replies[0].seconds, replies[1].seconds);
  }

  const Plan& plan_;
  const Testbed& testbed_;
  std::unique_ptr<Process> prefill_;
  std::unique_ptr<Process> decode_;
};

}  // namespace

double Figures::MedianGbPerSecond() const {
  std::vector<double> sorted = gb_per_second;
  std::ranges::sort(sorted);
  const size_t runs = sorted.size();
  return runs == 0 ? 0 : (sorted[(runs - 1) / 2] + sorted[runs / 2]) / 2;
}

absl::StatusOr<Measurement> Measure(const Plan& plan) {
  RETURN_IF_ERROR(CheckMemory(plan));
  const DeferredSignals signals;
  std::vector<Host> hosts = plan.hosts;
  while (std::ssize(hosts) <= plan.scenario.NodeOf(Side::kDecode)) {
    hosts.push_back({NodeIp(static_cast<int>(hosts.size()))});
  }
  ASSIGN_OR_RETURN(const auto testbed,
                   Testbed::Start(plan.programs, std::move(hosts), plan.rail, plan.encrypted));
  Conductor conductor(plan, *testbed);
  absl::StatusOr<Measurement> measurement = conductor.Run();
  if (!measurement.ok()) return conductor.Explain(measurement.status());
  RETURN_IF_ERROR(conductor.StopWorkers());
  RETURN_IF_ERROR(testbed->Stop());
  return measurement;
}

absl::Status RunHelper(const std::string& role, absl::Span<const Contender> more_rivals) {
  const Wire parent(kParentFd);
  if (role == kJanitorRole) return RunJanitor(parent);
  std::vector<Contender> contenders = {kNpulink, kMemcpy, kSocket};
  contenders.insert(contenders.end(), more_rivals.begin(), more_rivals.end());
  for (const Side side : {Side::kPrefill, Side::kDecode}) {
    if (role == RoleOf(side)) return RunWorker(side, parent, Wire(kPeerFd), contenders);
  }
  return absl::InvalidArgumentError("there is no role " + role);
}

}  // namespace npulink::harness
