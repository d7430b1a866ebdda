// The prefill and decode processes. Each takes a Briefing from its parent, then orders, and answers
// every message with a Reply.

#ifndef NPULINK_CLIENT_CLI_HARNESS_WORKER_H_
#define NPULINK_CLIENT_CLI_HARNESS_WORKER_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "client/cli/harness/contender.h"
#include "client/cli/harness/wire.h"

namespace npulink::harness {

struct Briefing {
  Scenario scenario;
  // By node.
  std::array<FixedText<64>, 2> ips;
};

// Both workers get every order.
struct Order {
  enum class Step { kOpen, kLink, kMove, kCheckDestination, kCheckSource, kUnlink };

  Step step = Step::kOpen;
  FixedText<64> contender;
  uint32_t run = 0;
  Operation operation = Operation::kPull;
};

// Returns when the parent closes the wire.
absl::Status RunWorker(Side side, const Wire& parent, Wire peer,
                       absl::Span<const Contender> contenders);

}  // namespace npulink::harness

#endif  // NPULINK_CLIENT_CLI_HARNESS_WORKER_H_
