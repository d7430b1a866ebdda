// The child processes of a measurement.

#ifndef NPULINK_CLIENT_CLI_HARNESS_PROCESS_H_
#define NPULINK_CLIENT_CLI_HARNESS_PROCESS_H_

#include <sys/types.h>

#include <chrono>
#include <csignal>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "client/cli/harness/wire.h"
#include "proto/base/unique_fd.h"

namespace npulink::harness {

// The longest that a child may take over one step.
inline constexpr std::chrono::seconds kStepTimeout{120};

// Where a child finds the wire to its parent, and the one to its peer.
inline constexpr int kParentFd = 0;
inline constexpr int kPeerFd = 3;

// While it lives, SIGINT, SIGTERM and SIGHUP only make Check() fail, so that the stack unwinds. The
// destructor then raises the signal again.
class DeferredSignals {
 public:
  DeferredSignals();
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
  ~DeferredSignals();

  static absl::Status Check();

 private:
  std::map<int, struct sigaction> previous_;
};

class Process {
 public:
  struct Options {
    // For messages, such as "the decode process".
    std::string name;
    std::vector<std::string> command;
    // It inherits none of the variables that steer npulink.
    std::map<std::string, std::string> variables;
    const Wire* peer = nullptr;
    // Otherwise the kernel kills it when the calling thread ends.
    bool outlives_parent = false;
  };

  // The child has a session of its own, so the terminal's signals reach only the parent.
  static absl::StatusOr<std::unique_ptr<Process>> Spawn(const Options& options);

  // Takes one reply from each, and fails as soon as any fails or ends, or on a deferred signal.
  static absl::StatusOr<std::vector<Reply>> Replies(absl::Span<Process* const> processes);

  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  // Kills it and waits for it.
  ~Process();

  const Wire& wire() const { return wire_; }
  // Of all its threads so far, in the kernel too.
  double CpuSeconds() const;

  // Fails if it has ended or ends within `grace`, saying how, with the last of its output.
  absl::Status CheckRunning(std::chrono::milliseconds grace);
  // Closes its wire, sends `signal` unless that is 0, and waits for it to exit with 0.
  absl::Status Stop(int signal = 0);

 private:
  Process() = default;

  bool WaitForEnd(std::chrono::milliseconds timeout);
  absl::Status DescribeEnd() const;
  absl::StatusOr<Reply> TakeReply();

  std::string name_;
  pid_t pid_ = -1;
  std::optional<int> wait_status_;
  Wire wire_;
  base::UniqueFd output_;
};

}  // namespace npulink::harness

#endif  // NPULINK_CLIENT_CLI_HARNESS_PROCESS_H_
