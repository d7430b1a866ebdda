// The daemon's two Unix sockets in the file system.

#ifndef NPULINK_DAEMON_PROCESS_SOCKET_FILES_H_
#define NPULINK_DAEMON_PROCESS_SOCKET_FILES_H_

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/base/unique_fd.h"

namespace npulink::daemon {

class SocketFiles {
 public:
  // Takes over the files of a dead daemon. Refuses a live one's, and any that is not a socket.
  static absl::StatusOr<std::unique_ptr<SocketFiles>> Claim(const std::string& control_path,
                                                            std::optional<gid_t> group);
  // The sockets that systemd has passed, or null if it passed none. Refuses any but those that
  // Claim would make of the same arguments.
  static absl::StatusOr<std::unique_ptr<SocketFiles>> Inherit(const std::string& control_path,
                                                              std::optional<gid_t> group);
  // Removes the files, unless they are systemd's.
  ~SocketFiles();

  // Duplicates: the sockets stay open until the files are gone, so that a new daemon never takes
  // over a file that this one is about to remove.
  base::UniqueFd ControlListener() const;
  base::UniqueFd DescriptorListener() const;

 private:
  struct File {
    std::string path;
    base::UniqueFd listener;
  };

  SocketFiles() = default;
  absl::Status Listen(const std::string& path, int type, std::optional<gid_t> group);
  absl::Status TakePassed(const std::string& path, int type, std::optional<gid_t> group);

  std::vector<File> files_;
  bool inherited_ = false;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_PROCESS_SOCKET_FILES_H_
