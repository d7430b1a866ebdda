// What the daemon keeps on disk: a drain, for the next daemon; and which node it is, for `--check`.

#ifndef NPULINK_DAEMON_ADMIN_STATE_FILES_H_
#define NPULINK_DAEMON_ADMIN_STATE_FILES_H_

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "daemon/peer/topology.h"
#include "proto/base/unique_fd.h"

namespace npulink::daemon {

// This is what a reload cannot change.
struct RunningNode {
  // The path is that of the cluster description, and is empty for the built-in one.
  std::string config;
  int node_id = 0;
  Topology::FixedParts fixed_parts;
  // This is empty if it has none.
  std::string key_file;
};

// The files are named after the socket, so that several daemons can share a folder.
class StateFiles {
 public:
  StateFiles(const std::string& folder, const std::string& socket);
  // It withdraws what was published.
  ~StateFiles();

  bool IsDrained() const;
  absl::Status SetDrained(bool drained) const;

  // The node counts as running until this process ends, however it ends.
  absl::Status Publish(const Topology& topology, const std::string& key_file);
  std::optional<RunningNode> FindRunning() const;

 private:
  const std::string drain_path_;
  const std::string node_path_;
  base::UniqueFd published_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_ADMIN_STATE_FILES_H_
