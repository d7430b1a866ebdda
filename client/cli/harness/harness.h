// Measures ways of moving a KV cache from a prefill process to a decode process, with daemons and
// processes of its own.
//
// The contenders take turns, between the same pools and with the same block tables. A first pass
// touches every page and does not count. After every run, all of decode's pool is checked.

#ifndef NPULINK_CLIENT_CLI_HARNESS_HARNESS_H_
#define NPULINK_CLIENT_CLI_HARNESS_HARNESS_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "client/cli/harness/contender.h"
#include "client/cli/harness/testbed.h"

namespace npulink::harness {

struct Plan {
  Programs programs;
  Scenario scenario;
  // With Transport::kRoce, and only then.
  std::optional<RoceRail> rail;
  // Whether npulink's payload on tcp is encrypted. That of its rivals never is.
  bool encrypted = false;
  // By node. Empty for loopback.
  std::vector<Host> hosts;
  // The names of those to measure beside npulink.
  std::vector<std::string> rivals;
  // Those of the contenders to measure a second time, pushing.
  std::vector<std::string> also_pushing;
  // Those that count, for each contender. At least one.
  uint32_t runs = 0;
  // Optional. Called before the first run, and after each.
  std::function<void(uint32_t done, uint32_t total)> on_progress;
};

struct Figures {
  // 0 if no run was counted.
  double MedianGbPerSecond() const;

  std::string contender;
  Operation operation = Operation::kPull;
  double link_seconds = 0;
  double unlink_seconds = 0;
  // There is one for each run that counts, in their order. A GB is 10^9 bytes.
  std::vector<double> gb_per_second;

  // Of both parties and their daemons, over those runs.
  double cpu_seconds_per_gb = 0;
};

struct Measurement {
  // npulink's, each rival's, and then those of `also_pushing`.
  std::vector<Figures> figures;
  // What the daemon says that it used.
  std::string transport;
  bool encrypted = false;
  // kDataLoss if a byte was wrong. The runs end there, and nothing counts.
  absl::Status verdict;
};

// Leaves no process and no file, whatever ends it. SIGINT, SIGTERM and SIGHUP take effect after it
// has cleaned up. Only one may run at a time.
absl::StatusOr<Measurement> Measure(const Plan& plan);

// The body of the processes that Measure() starts with Programs::helper. A plan may name
// `more_rivals` as well as the contenders of contender.h.
absl::Status RunHelper(const std::string& role, absl::Span<const Contender> more_rivals = {});

}  // namespace npulink::harness

#endif  // NPULINK_CLIENT_CLI_HARNESS_HARNESS_H_
