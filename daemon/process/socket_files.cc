#include "daemon/process/socket_files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>
#include <filesystem>
#include <thread>

#include "absl/strings/str_cat.h"
#include "daemon/process/systemd.h"
#include "proto/base/status_macros.h"
#include "proto/ipc/descriptors.h"

namespace npulink::daemon {
namespace {

// Keeps two daemons that start together from both finding the files stale.
absl::StatusOr<base::UniqueFd> LockFolderOf(const std::string& path) {
  std::error_code ignored;
  const std::filesystem::path folder = std::filesystem::absolute(path, ignored).parent_path();
  // Whatever the umask: the sockets' own mode decides who may connect.
  if (std::filesystem::create_directories(folder, ignored)) chmod(folder.c_str(), 0755);
  base::UniqueFd fd(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!fd.valid()) {
    return absl::UnavailableError(absl::StrCat("cannot create or open the folder of ", path,
                                               "; choose another place with --socket"));
  }
  // Anyone who can read the folder can hold the lock, so it is not worth waiting for long.
  for (int attempt = 0; attempt < 200 && flock(fd.get(), LOCK_EX | LOCK_NB) != 0; ++attempt) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return fd;
}

absl::Status RemoveIfStale(const std::string& path, int type) {
  struct stat file {};
  if (lstat(path.c_str(), &file) != 0) return absl::OkStatus();
  if (!S_ISSOCK(file.st_mode)) {
    return absl::AlreadyExistsError(
        absl::StrCat(path, " exists and is not a socket; move it, or use --socket"));
  }
  if (!ipc::ConnectUnix(path, type).ok() && errno == ECONNREFUSED) {
    if (unlink(path.c_str()) == 0) return absl::OkStatus();
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot remove the stale socket ", path));
  }
  return absl::AlreadyExistsError(absl::StrCat("another daemon is serving ", path,
                                               "; stop it, or give this one its own --socket"));
}

}  // namespace

absl::StatusOr<std::unique_ptr<SocketFiles>> SocketFiles::Claim(const std::string& control_path,
                                                                std::optional<gid_t> group) {
  ASSIGN_OR_RETURN(const base::UniqueFd lock, LockFolderOf(control_path));
  std::unique_ptr<SocketFiles> files(new SocketFiles);
  RETURN_IF_ERROR(RemoveIfStale(control_path, SOCK_STREAM));
  // The second socket first: a client that finds the first may count on it.
  const std::string descriptor_path = ipc::DescriptorSocketPath(control_path);
  RETURN_IF_ERROR(RemoveIfStale(descriptor_path, SOCK_SEQPACKET));
  RETURN_IF_ERROR(files->Listen(descriptor_path, SOCK_SEQPACKET, group));
  RETURN_IF_ERROR(files->Listen(control_path, SOCK_STREAM, group));
  return files;
}

absl::StatusOr<std::unique_ptr<SocketFiles>> SocketFiles::Inherit(const std::string& control_path,
                                                                  std::optional<gid_t> group) {
  ASSIGN_OR_RETURN(const int passed, TakePassedSockets());
  if (passed == 0) return nullptr;

  if (passed != 2) {
    return absl::InvalidArgumentError(absl::StrCat(
        "npulinkd.socket must hold one ListenStream= and one ListenSequentialPacket=, but the "
        "number of sockets passed is ",
        passed));
  }
  std::unique_ptr<SocketFiles> files(new SocketFiles);
  files->inherited_ = true;
  RETURN_IF_ERROR(
      files->TakePassed(ipc::DescriptorSocketPath(control_path), SOCK_SEQPACKET, group));
  RETURN_IF_ERROR(files->TakePassed(control_path, SOCK_STREAM, group));
  return files;
}

absl::Status SocketFiles::TakePassed(const std::string& path, int type,
                                     std::optional<gid_t> group) {
  for (const int fd : {kFirstPassedSocket, kFirstPassedSocket + 1}) {
    if (!ListensAt(fd, type, path)) continue;
    struct stat file {};
    if (group && (stat(path.c_str(), &file) != 0 || file.st_gid != *group)) {
      return absl::InvalidArgumentError(
          absl::StrCat("systemd made ", path,
                       " with another group than --socket-group asks for; set "
                       "SocketGroup= with `systemctl edit npulinkd.socket` instead"));
    }
    fcntl(fd, F_SETFL, O_NONBLOCK);
    files_.push_back({path, base::UniqueFd(fd)});
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "npulinkd.socket lacks ", type == SOCK_STREAM ? "ListenStream=" : "ListenSequentialPacket=",
      path, "; make it agree with the daemon's --socket"));
}

absl::Status SocketFiles::Listen(const std::string& path, int type, std::optional<gid_t> group) {
  ASSIGN_OR_RETURN(base::UniqueFd listener, ipc::ListenUnix(path, type, group));
  files_.push_back({path, std::move(listener)});
  return absl::OkStatus();
}

SocketFiles::~SocketFiles() {
  if (inherited_) return;
  for (const File& file : files_) unlink(file.path.c_str());
}

base::UniqueFd SocketFiles::DescriptorListener() const {
  return base::UniqueFd(fcntl(files_.front().listener.get(), F_DUPFD_CLOEXEC, 0));
}

base::UniqueFd SocketFiles::ControlListener() const {
  return base::UniqueFd(fcntl(files_.back().listener.get(), F_DUPFD_CLOEXEC, 0));
}

}  // namespace npulink::daemon
