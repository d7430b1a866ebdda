#include "tests/support/process.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <exception>
#include <iostream>
#include <stdexcept>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/process/spawn.h"
#include "tests/support/files.h"
#include "tests/support/verdict.h"

namespace npulink::test {
namespace {

template <typename Result>
Result OrThrow(Result result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

template <typename T>
T ValueOrThrow(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(std::string(result.status().message()));
  return *std::move(result);
}

using process::ReadCapture;

}  // namespace

std::ostream& operator<<(std::ostream& out, const Resources& resources) {
  return out << resources.descriptors << " descriptors and " << resources.memfd_mappings
             << " memfd mappings";
}

Resources ResourcesOf(pid_t pid) {
  Resources resources;
  resources.descriptors = static_cast<int>(ListFolder(absl::StrCat("/proc/", pid, "/fd")).size());
  const std::string maps = ReadFile(absl::StrCat("/proc/", pid, "/maps"));
  for (const absl::string_view line : absl::StrSplit(maps, '\n')) {
    if (absl::StrContains(line, "/memfd:")) ++resources.memfd_mappings;
  }
  return resources;
}

int64_t MemoryOf(pid_t pid, const std::string& kind) {
  const std::string status = ReadFile(absl::StrCat("/proc/", pid, "/status"));
  return std::stoll(status.substr(status.find(kind + ":") + kind.size() + 1)) * 1024;
}

int ThreadsOf(pid_t pid) {
  return static_cast<int>(ListFolder(absl::StrCat("/proc/", pid, "/task")).size());
}

Process::Process(const std::vector<std::string>& command, const Environment& environment)
    : description_(absl::StrJoin(command, " ")),
      stdout_(ValueOrThrow(process::NewCapture())),
      stderr_(ValueOrThrow(process::NewCapture())) {
  // A socket rather than a pipe, so that writing to a dead child raises no SIGPIPE.
  std::array<int, 2> ends{};
  OrThrow(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  input_.reset(ends[0]);
  const base::UniqueFd child_input(ends[1]);

  // The tests' daemons share a cluster key there, and leave the user's own alone.
  Environment additions = environment;
  additions.emplace("XDG_CONFIG_HOME", BuildPath("tests/config"));
  pid_ = ValueOrThrow(process::Spawn(
      {command, std::move(additions), {child_input.get(), stdout_.get(), stderr_.get()}}));
  pidfd_.reset(static_cast<int>(OrThrow(syscall(SYS_pidfd_open, pid_, 0), "pidfd_open")));
}

Process::~Process() {
  kill(-pid_, SIGKILL);
  kill(pid_, SIGKILL);
  while (waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
  if (HasFailed() || std::uncaught_exceptions() > 0) {
    std::cout << "---- process " << pid_ << ": " << description_ << '\n'
              << Stdout() << Stderr() << std::flush;
  }
}

std::string Process::Stdout() const { return ReadCapture(stdout_); }

std::string Process::Stderr() const { return ReadCapture(stderr_); }

std::string Process::ReadLine(std::chrono::milliseconds timeout) {
  std::string unread;
  const auto has_line_or_ended = [&] {
    const bool ended = !IsRunning();
    unread = ReadCapture(stdout_, read_offset_);
    return ended || absl::StrContains(unread, '\n');
  };
  if (!Eventually(has_line_or_ended, timeout) || !absl::StrContains(unread, '\n')) {
    throw std::runtime_error("no further line came from " + description_);
  }
  unread.resize(unread.find('\n'));
  read_offset_ += unread.size() + 1;
  return unread;
}

void Process::WriteLine(const std::string& line) const {
  const std::string text = line + '\n';
  OrThrow(send(input_.get(), text.data(), text.size(), MSG_NOSIGNAL), "send to a child");
}

void Process::Signal(int signal) const { OrThrow(kill(pid_, signal), "kill"); }

void Process::Freeze() const {
  Signal(SIGSTOP);
  siginfo_t info{};
  OrThrow(waitid(P_PID, pid_, &info, WSTOPPED | WEXITED | WNOWAIT), "waitid");
  if (info.si_code != CLD_STOPPED) throw std::runtime_error("not running: " + description_);
}

void Process::Thaw() const { Signal(SIGCONT); }

void Process::Kill() const {
  Signal(SIGKILL);
  Wait();
}

std::optional<int> Process::TryWait(std::chrono::milliseconds timeout) const {
  pollfd death{.fd = pidfd_.get(), .events = POLLIN};
  while (poll(&death, 1, static_cast<int>(timeout.count())) < 0 && errno == EINTR) {
  }
  siginfo_t info{};
  if (waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) < 0 || info.si_pid == 0) {
    return std::nullopt;
  }
  return info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
}

int Process::Wait(std::chrono::milliseconds timeout) const {
  if (const std::optional<int> code = TryWait(timeout)) return *code;
  throw std::runtime_error(
      absl::StrCat("still running after ", timeout.count(), " ms: ", description_));
}

std::ostream& operator<<(std::ostream& out, const Finished& finished) {
  return out << "exit code " << finished.exit_code << '\n' << finished.out << finished.err;
}

Finished Run(const std::vector<std::string>& command, const Environment& environment,
             std::chrono::milliseconds timeout) {
  Process process(command, environment);
  process.CloseInput();
  const int exit_code = process.Wait(timeout);
  return {.exit_code = exit_code, .out = process.Stdout(), .err = process.Stderr()};
}

}  // namespace npulink::test
