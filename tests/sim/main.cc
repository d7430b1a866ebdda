// Usage: simulation FIRST_SEED COUNT
// It names the first seed that breaks a guarantee. With a count of 1 it shows the daemons' logs.

#include <cstdio>
#include <iostream>
#include <map>
#include <ranges>

#include "absl/strings/numbers.h"
#include "tests/sim/world.h"

namespace npulink::sim {
namespace {

constexpr int kActions = 60;
constexpr uint64_t kSeedsRunTwice = 200;

uint64_t Simulate(uint64_t seed, Successes& successes) {
  World world(seed, successes);
  Timeline& time = world.time();
  // Some seeds start with links, and some have few faults, so that all kinds of work get far.
  const uint64_t calm = 3 + time.Below(20);
  if (time.OneIn(4)) world.CheckCrossingLinks();
  for (uint64_t links = time.Below(3) * 5; links > 0; --links) {
    const int from = world.AnySeat();
    world.Link(from, world.AnySeat(), 500ms);
  }
  for (int action = 0; action < kActions; ++action) {
    const uint64_t pause = time.Below(40);
    world.Run(time.UpTo(pause == 0 ? 2000ms : pause < 4 ? 100ms : pause < 16 ? 5ms : 400us));
    time.OneIn(calm) ? world.Harm() : world.Act();
  }
  world.CheckRecovery();
  return time.trace();
}

int Run(uint64_t first, uint64_t count) {
  Successes successes;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    const uint64_t trace = Simulate(seed, successes);
    if (Successes again;
        count > 1 && seed < first + kSeedsRunTwice && Simulate(seed, again) != trace) {
      std::cout << "Seed " << seed << " does not run the same way twice\n";
      return 1;
    }
  }
  const std::map<std::string, uint64_t> counts = {
      {"pulls", successes.pulls},
      {"pushes", successes.pushes},
      {"failed pushes", successes.failed_pushes},
      {"hand-overs", successes.hand_overs},
      {"resumed links", successes.resumed_links},
      {"refused duplicate ids", successes.refused_duplicates},
      {"restarts between layers", successes.restarts_between_layers}};
  std::cout << count << " seeds kept every guarantee, through:\n";
  for (const auto& [what, times] : counts) std::cout << "  " << times << " " << what << "\n";
  return std::ranges::min(std::views::values(counts)) >= count / 10 ? 0 : 1;
}

}  // namespace
}  // namespace npulink::sim

int main(int argc, char** argv) {
  uint64_t first = 0;
  uint64_t count = 0;
  if (argc != 3 || !absl::SimpleAtoi(argv[1], &first) || !absl::SimpleAtoi(argv[2], &count)) {
    std::cerr << "Usage: simulation FIRST_SEED COUNT\n";
    return 2;
  }
  // Sanitizers still reach descriptor 2.
  if (count > 1) stderr = std::fopen("/dev/null", "we");
  return npulink::sim::Run(first, count);
}
