// A process that holds a cache on a card, and offers or claims it when it is told to.

#ifndef NPULINK_CLIENT_CLI_HARDWARE_PARTY_H_
#define NPULINK_CLIENT_CLI_HARDWARE_PARTY_H_

#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/cli/hardware/card_cache.h"
#include "client/cli/harness/process.h"

namespace npulink::hardware {

inline constexpr char kPartyRole[] = "party";

// This is the child's main function.
absl::Status RunParty(const harness::Wire& parent);

class Party {
 public:
  struct Options {
    // A command that calls RunParty.
    std::vector<std::string> command;
    std::string socket;
    // This is an address of its node.
    std::string ip;
    // The id is the runtime's.
    int device = 0;
    MemoryKind kind{};
    Shape shape;
  };

  // Returns when the cache is registered. Destroying the result kills the process.
  static absl::StatusOr<std::unique_ptr<Party>> Start(const Options& options);

  // Hands the source's blocks to this party, and checks every byte of its cache. The result is the
  // claim's seconds.
  absl::StatusOr<double> Take(Party& source, bool checksum = false);
  // Kills the victim `delay` into a hand-over, while `taker` takes from the bystander. The first
  // must fail or be right. The second must be right, and so must this party's next.
  absl::Status TakeWhileKilling(std::unique_ptr<Party> victim, double delay, Party& bystander,
                                Party& taker);
  // Cancels a claim after `delay`, and checks that no byte lands afterwards.
  absl::Status Cancel(Party& source, double delay);

  struct Order;

 private:
  Party() = default;

  absl::StatusOr<double> Ask(const Order& order);
  absl::Status Begin(Party& source, bool checksum);

  std::unique_ptr<harness::Process> process_;
  uint32_t id_ = 0;
  std::string name_;
};

}  // namespace npulink::hardware

#endif  // NPULINK_CLIENT_CLI_HARDWARE_PARTY_H_
