// Child processes that cannot outlive their test.

#ifndef NPULINK_TESTS_SUPPORT_PROCESS_H_
#define NPULINK_TESTS_SUPPORT_PROCESS_H_

#include <sys/types.h>

#include <chrono>
#include <map>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "proto/base/unique_fd.h"
#include "tests/support/eventually.h"

namespace npulink::test {

// Added to the test's own environment, from which the variables that npulink reads are removed.
using Environment = std::map<std::string, std::string>;

// What a process holds. It is back at its idle value when nothing has leaked.
struct Resources {
  int descriptors = 0;
  int memfd_mappings = 0;

  bool operator==(const Resources&) const = default;
};
std::ostream& operator<<(std::ostream& out, const Resources& resources);

Resources ResourcesOf(pid_t pid);
int ThreadsOf(pid_t pid);
// A line of /proc/PID/status, such as "RssAnon", in bytes.
int64_t MemoryOf(pid_t pid, const std::string& kind);

class Process {
 public:
  // Looks `command[0]` up in PATH. The process is killed when the calling thread ends.
  explicit Process(const std::vector<std::string>& command, const Environment& environment = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  // Kills its process group. Prints its output if the test has failed.
  ~Process();

  pid_t pid() const { return pid_; }

  // All that it has written so far. It never blocks on its output.
  std::string Stdout() const;
  std::string Stderr() const;
  // The next line of its standard output, without the newline. Throws if none comes.
  std::string ReadLine(std::chrono::milliseconds timeout = kPatience);
  // To its standard input.
  void WriteLine(const std::string& line) const;
  void CloseInput() { input_.reset(); }

  void Signal(int signal) const;
  // Returns when all its threads have stopped.
  void Freeze() const;
  void Thaw() const;
  // Returns when it is dead.
  void Kill() const;

  // Its exit code, or 128 plus the signal that ended it; nothing if it is running at the time-out.
  std::optional<int> TryWait(std::chrono::milliseconds timeout = {}) const;
  // The same, but throws at the time-out.
  int Wait(std::chrono::milliseconds timeout = kPatience) const;
  bool IsRunning() const { return !TryWait().has_value(); }

 private:
  std::string description_;
  // Reaped only by the destructor, so that the id never comes to name another process.
  pid_t pid_ = -1;
  base::UniqueFd pidfd_;
  base::UniqueFd input_;
  base::UniqueFd stdout_;
  base::UniqueFd stderr_;
  size_t read_offset_ = 0;
};

struct Finished {
  int exit_code = 0;
  std::string out;
  std::string err;
};
// For INFO(finished).
std::ostream& operator<<(std::ostream& out, const Finished& finished);

// Runs a command to its end, with no input. Throws at the time-out.
Finished Run(const std::vector<std::string>& command, const Environment& environment = {},
             std::chrono::milliseconds timeout = 3 * kPatience);

}  // namespace npulink::test

#endif  // NPULINK_TESTS_SUPPORT_PROCESS_H_
