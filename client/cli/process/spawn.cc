#include "client/cli/process/spawn.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace npulink::process {
namespace {

std::vector<std::string> EnvironmentWith(std::map<std::string, std::string> variables) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::pair<std::string, std::string> variable =
        absl::StrSplit(*entry, absl::MaxSplits('=', 1));
    if (variable.first != "NPULINK_SOCKET" && variable.first != "RESOURCE_CONFIG_PATH" &&
        variable.first != "ASCEND_RT_VISIBLE_DEVICES") {
      variables.insert(variable);
    }
  }
  std::vector<std::string> entries;
  entries.reserve(variables.size());
  for (const auto& [name, value] : variables) entries.push_back(absl::StrCat(name, "=", value));
  return entries;
}

std::vector<char*> ForExec(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<int> OpenDescriptors() {
  std::vector<int> open;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    open.push_back(std::stoi(entry.path().filename()));
  }
  return open;
}

}  // namespace

absl::StatusOr<pid_t> Spawn(const SpawnOptions& options) {
  const auto failure = [&](int error) {
    return absl::ErrnoToStatus(error, absl::StrCat("cannot run ", options.command.front()));
  };
  // The parent may have threads, so the child must not allocate.
  const std::vector<std::string> environment = EnvironmentWith(options.variables);
  const std::vector<char*> argv = ForExec(options.command);
  const std::vector<char*> envp = ForExec(environment);
  const std::vector<int> inherited = OpenDescriptors();
  std::vector<int> given = options.descriptors;
  const auto count = static_cast<int>(given.size());
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return failure(errno);
  const base::UniqueFd errors(ends[0]);
  base::UniqueFd reporter(ends[1]);

  // posix_spawn cannot tie the child's life to this thread's.
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) return failure(errno);
  if (pid == 0) {
    setsid();
    if (!options.outlives_parent) prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (const int fd : inherited) fcntl(fd, F_SETFD, FD_CLOEXEC);
    // All are moved out of the way first, since one may have another's new number.
    const int report = fcntl(reporter.get(), F_DUPFD_CLOEXEC, count);
    for (int& fd : given) fd = fcntl(fd, F_DUPFD_CLOEXEC, count);
    for (int number = 0; number < count; ++number) dup2(given[number], number);
    if (getppid() == parent) execvpe(argv[0], argv.data(), envp.data());
    const int error = errno;
    _exit(write(report, &error, sizeof(error)) > 0 ? 127 : 126);
  }

  reporter.reset();
  int error = 0;
  if (TEMP_FAILURE_RETRY(read(errors.get(), &error, sizeof(error))) <= 0) return pid;
  TEMP_FAILURE_RETRY(waitpid(pid, nullptr, 0));
  return failure(error);
}

absl::StatusOr<base::UniqueFd> NewCapture() {
  base::UniqueFd file(memfd_create("output", MFD_CLOEXEC));
  // Appending keeps the writes of a child and of its own children from overwriting each other.
  if (file.valid() && fcntl(file.get(), F_SETFL, O_APPEND) == 0) return file;
  return absl::ErrnoToStatus(errno, "cannot make a file for a program's output");
}

std::string ReadCapture(const base::UniqueFd& capture, size_t offset) {
  std::string text;
  std::array<char, 16384> buffer;
  while (true) {
    const ssize_t bytes = pread(capture.get(), buffer.data(), buffer.size(),
                                static_cast<off_t>(offset + text.size()));
    if (bytes <= 0) return text;
    text.append(buffer.data(), bytes);
  }
}

}  // namespace npulink::process
