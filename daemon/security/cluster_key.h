// The cluster key's file, which docs/security.md describes.

#ifndef NPULINK_DAEMON_SECURITY_CLUSTER_KEY_H_
#define NPULINK_DAEMON_SECURITY_CLUSTER_KEY_H_

#include <array>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace npulink::daemon {

struct ClusterKey {
  static absl::StatusOr<ClusterKey> Draw();

  // A short hash of the key, which may be shown.
  std::string Id() const;

  std::array<unsigned char, 32> bytes{};
};

// It is under $XDG_CONFIG_HOME, or else under .config in the user's home folder.
absl::StatusOr<std::string> DefaultClusterKeyPath();

// Makes the file, and its folders, unless it exists. Daemons that race get the same key.
absl::Status MakeClusterKeyFile(const std::string& path);

// Gives at least one key. The error is kInvalidArgument if the file could be read, but is unfit.
absl::StatusOr<std::vector<ClusterKey>> ReadClusterKeyFile(const std::string& path);

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_SECURITY_CLUSTER_KEY_H_
