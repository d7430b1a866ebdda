#include "daemon/admin/state_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "config/reader.h"
#include "proto/base/status_macros.h"

namespace npulink::daemon {
namespace {

std::string PathIn(const std::string& folder, const std::string& socket, const char* suffix) {
  return (folder / std::filesystem::path(socket).filename()).string() + suffix;
}

absl::Status CannotWrite(const std::string& path) {
  return absl::ErrnoToStatus(
      errno, absl::StrCat("cannot write ", path, " (--state-dir names another folder)"));
}

// The folder may be everyone's, so the file is always a new one, and never a link.
absl::StatusOr<base::UniqueFd> Replace(const std::string& path, const std::string& text) {
  mkdir(std::filesystem::path(path).parent_path().c_str(), 0755);
  unlink(path.c_str());
  base::UniqueFd file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  if (!file.valid() || std::cmp_not_equal(write(file.get(), text.data(), text.size()), text.size()))
    return CannotWrite(path);
  return file;
}

}  // namespace

StateFiles::StateFiles(const std::string& folder, const std::string& socket)
    : drain_path_(PathIn(folder, socket, ".drain")), node_path_(PathIn(folder, socket, ".node")) {}

StateFiles::~StateFiles() {
  if (published_.valid()) unlink(node_path_.c_str());
}

bool StateFiles::IsDrained() const {
  struct stat file {};
  // Another user must not be able to drain the node by leaving a file.
  return lstat(drain_path_.c_str(), &file) == 0 && (file.st_uid == geteuid() || file.st_uid == 0);
}

absl::Status StateFiles::SetDrained(bool drained) const {
  if (drained == IsDrained()) return absl::OkStatus();
  if (drained)
    return Replace(drain_path_, "npulinkd starts drained while this file exists.\n").status();
  return unlink(drain_path_.c_str()) == 0 ? absl::OkStatus() : CannotWrite(drain_path_);
}

absl::Status StateFiles::Publish(const Topology& topology, const std::string& key_file) {
  std::error_code empty;
  const std::string key_path = std::filesystem::absolute(key_file, empty);
  ASSIGN_OR_RETURN(published_,
                   Replace(node_path_, absl::StrCat(topology.local().node_id, "\n",
                                                    absl::StrJoin(topology.fixed_parts(), "\n"),
                                                    "\n", topology.source().path, "\n", key_path)));
  const struct flock lock {
    .l_type = F_WRLCK
  };
  return fcntl(published_.get(), F_OFD_SETLK, &lock) == 0 ? absl::OkStatus()
                                                          : CannotWrite(node_path_);
}

std::optional<RunningNode> StateFiles::FindRunning() const {
  const base::UniqueFd file(open(node_path_.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct flock lock {
    .l_type = F_RDLCK
  };
  if (!file.valid() || fcntl(file.get(), F_OFD_GETLK, &lock) != 0 || lock.l_type == F_UNLCK)
    return std::nullopt;
  const std::string text = config::LoadBytes(node_path_).value.value_or("");
  const std::vector<std::string> lines = absl::StrSplit(text, absl::MaxSplits('\n', 5));
  int node_id = 0;
  if (lines.size() != 6 || !absl::SimpleAtoi(lines[0], &node_id)) return std::nullopt;
  return RunningNode{lines[4], node_id, {lines[1], lines[2], lines[3]}, lines[5]};
}

}  // namespace npulink::daemon
