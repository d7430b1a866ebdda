// Measures one workload with npulink and its rivals in turn, pulling and pushing. tests/bench/run
// calls it, and reads its lines: contender, operation, CPU seconds for each GB, and each run's
// GB/s.

#include <filesystem>
#include <iostream>
#include <optional>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/harness/harness.h"
#include "proto/base/bulk_copy.h"
#include "proto/base/status_macros.h"
#include "tests/bench/lending_mover.h"
#include "tests/bench/measure.h"
#include "tests/bench/ucx_mover.h"
#include "tests/bench/wheel_mover.h"
#include "tests/support/files.h"

namespace npulink::harness {
namespace {

// The limit within a node: two threads of streaming stores, from decode's copy of prefill's pool.
class StreamingMover final : public Mover {
 public:
  static absl::StatusOr<std::unique_ptr<Mover>> Open(const Party& party) {
    auto mover = std::make_unique<StreamingMover>(party.pool);
    if (party.side == Side::kDecode) {
      ASSIGN_OR_RETURN(mover->source_, Pool::Create(party.scenario.workload, Side::kPrefill,
                                                    party.scenario.memory));
    }
    return mover;
  }

  explicit StreamingMover(const Pool& destination) : destination_(destination) {}

  absl::Status Move(const BlockTable& table) override {
    if (!source_) return absl::OkStatus();
    std::atomic<size_t> next = 0;
    const auto work = [&] {
      const base::BulkCopy copy(base::BulkCopy::Destination::kStreamed);
      for (size_t index = next++; index < source_->tensors().size(); index = next++) {
        const Pool::Tensor& from = source_->tensors()[index];
        const Pool::Tensor& to = destination_.tensors()[index];
        for (size_t i = 0; i < table.source.size(); ++i) {
          copy(to.block(table.destination[i]), from.block(table.source[i]), to.block_bytes);
        }
      }
    };
    const std::jthread second(work);
    work();
    return absl::OkStatus();
  }

 private:
  const Pool& destination_;
  std::optional<Pool> source_;
};

void Compare(const std::vector<std::string>& words) {
  using bench::Expect;
  Plan plan{.programs = {test::ProgramPath("npulinkd"),
                         {std::filesystem::read_symlink("/proc/self/exe")}},
            .scenario = {.workload = Expect(Workload::Named(words[0], std::stoul(words[3]))),
                         .transport = words[1] == "shm" ? Transport::kShm : Transport::kTcp,
                         .memory = words[2] == "private" ? Memory::kPrivate : Memory::kDevice},
            .encrypted = words[1] == "encrypted",
            .rivals = absl::StrSplit(words[5], ',', absl::SkipEmpty()),
            .also_pushing = {kNpulink.name},
            .runs = static_cast<uint32_t>(std::stoul(words[4]))};
  for (const std::string& rival : plan.rivals) {
    if (!absl::StartsWith(rival, "limit")) plan.also_pushing.push_back(rival);
  }
  for (size_t at = 6; at < words.size(); at += 2) {
    plan.hosts.push_back({words.at(at + 1), {"/bin/ip", "netns", "exec", words[at]}});
  }
  const Measurement measurement = Expect(Measure(plan));
  Expect(measurement.verdict);
  for (const Figures& figures : measurement.figures) {
    std::cout << figures.contender << (figures.operation == Operation::kPush ? " push " : " pull ")
              << figures.cpu_seconds_per_gb << ' ' << absl::StrJoin(figures.gb_per_second, " ")
              << '\n';
  }
}

}  // namespace
}  // namespace npulink::harness

int main(int argc, char** argv) try {
  namespace harness = npulink::harness;
  if (argc == 2) {
    std::vector rivals = {harness::kUcx, harness::kTunedUcx, harness::kOneLendingSocket,
                          harness::kTwoLendingSockets,
                          harness::Contender{"limit", harness::StreamingMover::Open}};
    rivals.insert(rivals.end(), harness::kWheelRivals.begin(), harness::kWheelRivals.end());
    npulink::bench::Expect(harness::RunHelper(argv[1], rivals));
    return 0;
  }
  npulink::bench::Expect(
      argc == 7 || argc == 11,
      "Usage: transfer_bench WORKLOAD shm|tcp|encrypted device|private POOL_MIB RUNS "
      "RIVAL,... [NAMESPACE IP NAMESPACE IP]");
  harness::Compare({argv + 1, argv + argc});
  return 0;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
