// Whatever a peer says on the control plane, among links that are being made, used, suspended and
// ended, the daemon does not crash, and holds nothing once its processes are gone.

#include "tests/fuzz/demand.h"
#include "tests/fuzz/input.h"
#include "tests/sim/world.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace sim = npulink::sim;
  npulink::fuzz::MuteLog();
  npulink::fuzz::Input input(data, size);
  sim::Successes successes;
  sim::World world(input.Take<uint8_t>(), successes);
  world.Link(0, 1, std::chrono::milliseconds(500));
  world.Link(3, 2, std::chrono::milliseconds(500));
  for (int step = 0; step < 200 && !input.empty(); ++step) {
    const uint8_t choice = input.Below(8);
    if (choice < 4) {
      npulink::v1::PeerMessage message;
      input.Fill(message);
      world.Lie(choice % 2, message);
    } else if (choice < 6) {
      world.Run(std::chrono::microseconds(50) * (1 << input.Below(16)));
    } else {
      choice == 6 ? world.Act() : world.Harm();
    }
  }
  return 0;
}
