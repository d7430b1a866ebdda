// Daemons of our own on this machine, in a private temporary folder.

#ifndef NPULINK_CLIENT_CLI_HARNESS_TESTBED_H_
#define NPULINK_CLIENT_CLI_HARNESS_TESTBED_H_

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/cli/harness/loopback.h"
#include "client/cli/harness/process.h"
#include "client/cli/harness/rdma.h"

namespace google::protobuf {
class Message;
}

namespace npulink::harness {

struct Programs {
  // The path of npulinkd.
  std::string daemon;
  // A command that passes one more argument, a role, to RunHelper().
  std::vector<std::string> helper;

  std::vector<std::string> Helper(const std::string& role) const;
};

// Where a node's processes run.
struct Host {
  std::vector<std::string> Command(const std::vector<std::string>& command) const;

  std::string ip;
  // A program that runs a command there, such as `ip netns exec NAME`; or nothing.
  std::vector<std::string> launcher;
};

inline constexpr char kJanitorRole[] = "janitor";

// The janitor makes the folder, and removes it when its parent is done or dead. So not even SIGKILL
// leaves it behind.
absl::Status RunJanitor(const Wire& parent);

// This puts a testbed on the ascend driver.
struct Cards {
  struct Card {
    int physical_id = 0;
    // This is empty if it is not known.
    std::string ip;
  };

  // Node 0 has both, and node 1 has the last.
  std::vector<Card> list;
  bool card_lane = false;
};

class Testbed {
 public:
  // Returns when every daemon answers. With a rail, the two nodes use RoCE on it, or fail.
  static absl::StatusOr<std::unique_ptr<Testbed>> Start(const Programs& programs,
                                                        std::vector<Host> hosts,
                                                        const std::optional<RoceRail>& rail,
                                                        bool encrypted = false,
                                                        const Cards& cards = {});

  Testbed(const Testbed&) = delete;
  Testbed& operator=(const Testbed&) = delete;
  // Returns when the daemons and the folder are gone.
  ~Testbed();

  const Host& host(int node) const { return hosts_.at(node); }
  std::string socket(int node) const;
  // Of the daemons.
  double CpuSeconds() const;

  // The transport that carries the node's first link, and whether it encrypts.
  absl::StatusOr<std::pair<std::string, bool>> TransportInUse(int node) const;
  absl::Status Call(int node, const google::protobuf::Message& request,
                    google::protobuf::Message& response) const;
  // Both fail if a daemon has crashed.
  absl::Status CheckRunning(std::chrono::milliseconds grace) const;
  absl::Status Stop() const;

 private:
  Testbed() = default;

  absl::StatusOr<std::string> DescribeCluster(int nodes, const std::optional<RoceRail>& rail,
                                              const Cards& cards);
  absl::Status WaitUntilServing(int node) const;

  std::unique_ptr<Process> janitor_;
  std::string folder_;
  std::vector<Host> hosts_;
  std::vector<BoundSocket> control_ports_;
  std::vector<std::unique_ptr<Process>> daemons_;
};

}  // namespace npulink::harness

#endif  // NPULINK_CLIENT_CLI_HARNESS_TESTBED_H_
