#include <grp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/cli/doctor/checks.h"
#include "proto/ipc/descriptors.h"

namespace npulink::cli {
namespace {

using absl::StrCat;

std::string GroupName(gid_t id) {
  const group* entry = getgrgid(id);  // NOLINT(concurrency-mt-unsafe): no other thread calls it.
  return entry != nullptr ? entry->gr_name : StrCat(id);
}

// Blames the socket, or the deepest folder above it that this user can see.
void ExplainDenial(const std::string& socket, Findings& findings) {
  std::filesystem::path path = socket;
  struct stat file {};
  while (stat(path.c_str(), &file) != 0 && path.has_relative_path()) path = path.parent_path();
  const std::string group_name = GroupName(file.st_gid);
  const mode_t needed = S_ISDIR(file.st_mode) ? S_IXGRP : S_IWGRP;
  const std::string denial = StrCat("user ", geteuid(), " may not use ", path.string());
  if ((file.st_mode & needed) == 0 || file.st_gid == 0) {
    return findings.Fail("socket", StrCat(denial, ", which is not open to a group of users"),
                         StrCat("Run as user ", file.st_uid,
                                ", or give the daemon's socket and its folder a group that you "
                                "are in."));
  }
  findings.Fail("socket", StrCat(denial, ", which is for the group ", group_name),
                StrCat("Run `sudo usermod -aG ", group_name,
                       " $USER` and log in again. Give a container the group ", file.st_gid, "."));
}

void ExplainNoConnection(const std::string& socket, const absl::Status& failure,
                         Findings& findings) {
  std::error_code unknown;
  if (absl::IsPermissionDenied(failure)) return ExplainDenial(socket, findings);
  if (absl::IsNotFound(failure)) {
    return findings.Fail("socket", StrCat(socket, " does not exist"),
                         "Start the daemon with `systemctl start npulinkd`, or set NPULINK_SOCKET "
                         "to the socket of a running one. A container must mount its folder.");
  }
  if (!std::filesystem::is_socket(socket, unknown)) {
    return findings.Fail("socket", StrCat(socket, " is not a socket"),
                         "Set NPULINK_SOCKET to the daemon's socket, or remove what is in its "
                         "place and start the daemon.");
  }
  if (absl::StrContains(failure.message(), std::generic_category().message(ECONNREFUSED))) {
    return findings.Fail("socket", StrCat(socket, " is stale: no daemon listens on it"),
                         "See why it ended with `journalctl -u npulinkd`, and start it again. A "
                         "container must mount the socket's folder, not the file.");
  }
  findings.Fail("socket", StrCat("cannot connect to ", failure.message()),
                "If the daemon takes no connections, run `systemctl restart npulinkd`.");
}

// 0 unless the process that listens is visible, and stopped.
pid_t StoppedListener(int connection) {
  ucred listener{};
  socklen_t size = sizeof(listener);
  getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &listener, &size);
  return IsStopped(listener.pid) ? listener.pid : 0;
}

void ExplainSilence(int connection, std::chrono::seconds patience, const absl::Status& failure,
                    Findings& findings) {
  if (!absl::IsDeadlineExceeded(failure)) {
    return findings.Fail("daemon", std::string(failure.message()),
                         "Read its log with `journalctl -u npulinkd`. One that is out of "
                         "descriptors drops new connections.");
  }
  const std::string silence = StrCat("no answer within ", patience.count(), " s");
  if (const pid_t pid = StoppedListener(connection)) {
    return findings.Fail("daemon", StrCat(silence, ": process ", pid, " is stopped"),
                         StrCat("Let it go on with `kill -CONT ", pid, "`."));
  }
  findings.Fail("daemon", StrCat(silence, ": it is frozen, overloaded or out of descriptors"),
                "Read its log with `journalctl -u npulinkd`. If it stays silent, run `systemctl "
                "restart npulinkd`.");
}

void CheckSecondSocket(const std::string& socket, Findings& findings) {
  const std::string second = ipc::DescriptorSocketPath(socket);
  const absl::Status reached = ipc::ConnectUnix(second, SOCK_SEQPACKET).status();
  if (reached.ok()) return findings.Pass("socket", socket);
  if (absl::IsPermissionDenied(reached)) return ExplainDenial(second, findings);
  findings.Fail("socket",
                StrCat("no application can attach without the second socket, ", reached.message()),
                "In a container, mount the socket's whole folder, not the one file. If the file "
                "was removed, restart the daemon.");
}

}  // namespace

bool IsStopped(pid_t process) {
  std::ifstream status(StrCat("/proc/", process, "/status"));
  for (std::string line; std::getline(status, line);) {
    if (absl::StartsWith(line, "State:\tT")) return true;
  }
  return false;
}

absl::StatusOr<std::unique_ptr<internal::Control>> CheckSockets(const std::string& socket,
                                                                const std::string& settings,
                                                                std::chrono::seconds patience,
                                                                v1::GetStatusResponse& status,
                                                                Findings& findings) {
  const absl::StatusOr<base::UniqueFd> connection = ipc::ConnectUnix(socket, SOCK_STREAM);
  if (absl::IsInvalidArgument(connection.status())) return connection.status();
  if (!connection.ok()) {
    ExplainNoConnection(socket, connection.status(), findings);
    if (!absl::IsPermissionDenied(connection.status())) CheckUnloadedConfig(settings, findings);
    return nullptr;
  }
  CheckSecondSocket(socket, findings);
  auto control = internal::Control::Connect(socket);
  const absl::Status answered =
      control.ok() ? (*control)->Call(v1::GetStatusRequest(), status, patience) : control.status();
  if (!answered.ok()) {
    ExplainSilence(connection->get(), patience, answered, findings);
    return nullptr;
  }
  findings.Pass("daemon", StrCat("node ", status.node().node_id(), ", pid ", status.pid(), ", ",
                                 status.node().driver(), " driver"));
  return control;
}

}  // namespace npulink::cli
