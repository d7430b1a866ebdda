// Starts child processes, for the command line and for the tests.

#ifndef NPULINK_CLIENT_CLI_PROCESS_SPAWN_H_
#define NPULINK_CLIENT_CLI_PROCESS_SPAWN_H_

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/base/unique_fd.h"

namespace npulink::process {

struct SpawnOptions {
  // The program is looked up in PATH.
  std::vector<std::string> command;
  // The child gets these, and this process's own variables but those that steer npulink.
  std::map<std::string, std::string> variables;
  // These become its descriptors from 0 on, and it has no others. -1 leaves one closed.
  std::vector<int> descriptors;
  // Otherwise the kernel kills it when the calling thread ends.
  bool outlives_parent = false;
};

// The child leads a session and a process group of its own, so the terminal's signals reach only
// the parent. The call returns once the program runs, or says why it cannot.
absl::StatusOr<pid_t> Spawn(const SpawnOptions& options);

// A capture is a file for a child's output, on which the child never blocks.
absl::StatusOr<base::UniqueFd> NewCapture();
std::string ReadCapture(const base::UniqueFd& capture, size_t offset = 0);

}  // namespace npulink::process

#endif  // NPULINK_CLIENT_CLI_PROCESS_SPAWN_H_
