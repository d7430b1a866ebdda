// Usage: simulation FIRST_SEED COUNT
// It names the first seed that breaks a guarantee. With a count of 1 it shows the daemons' logs.

#include <cstdio>
#include <iostream>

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
  for (uint64_t links = time.Below(3) * 5; links > 0; --links) {
    const auto from = static_cast<int>(time.Below(World::kSeats));
    world.Link(from, static_cast<int>(time.Below(World::kSeats)), 500ms);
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
  std::cout << count << " seeds kept every guarantee, through " << successes.pulls << " pulls, "
            << successes.pushes << " pushes, " << successes.hand_overs << " hand-overs and "
            << successes.resumed_links << " resumed links\n";
  const uint64_t rarest =
      std::min({successes.pulls, successes.pushes, successes.hand_overs, successes.resumed_links});
  return rarest >= count / 10 ? 0 : 1;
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
