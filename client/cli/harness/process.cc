#include "client/cli/harness/process.h"

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/cli/process/spawn.h"
#include "proto/base/status_macros.h"

namespace npulink::harness {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kStopTimeout{10};
constexpr int kSignalCheckMs = 100;

std::atomic<int> deferred_signal = 0;

}  // namespace

DeferredSignals::DeferredSignals() {
  struct sigaction defer {};
  defer.sa_handler = [](int signal) { deferred_signal = signal; };
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    sigaction(signal, nullptr, &previous_[signal]);
    if (previous_[signal].sa_handler != SIG_IGN) sigaction(signal, &defer, nullptr);
  }
}

DeferredSignals::~DeferredSignals() {
  for (const auto& [signal, action] : previous_) sigaction(signal, &action, nullptr);
  if (const int signal = deferred_signal.exchange(0)) raise(signal);
}

absl::Status DeferredSignals::Check() {
  return deferred_signal == 0 ? absl::OkStatus() : absl::CancelledError("interrupted");
}

absl::StatusOr<std::unique_ptr<Process>> Process::Spawn(const Options& options) {
  ASSIGN_OR_RETURN(auto wires, Wire::Pair());
  std::unique_ptr<Process> process(new Process);
  process->name_ = options.name;
  process->wire_ = std::move(wires.first);
  ASSIGN_OR_RETURN(process->output_, process::NewCapture());
  const int output = process->output_.get();
  ASSIGN_OR_RETURN(
      process->pid_,
      process::Spawn({options.command,
                      options.variables,
                      {wires.second.fd(), output, output, options.peer ? options.peer->fd() : -1},
                      options.outlives_parent}));
  return process;
}

absl::StatusOr<std::vector<Reply>> Process::Replies(absl::Span<Process* const> processes) {
  std::vector<pollfd> awaited;
  for (const Process* process : processes) awaited.push_back({process->wire_.fd(), POLLIN});
  std::vector<Reply> replies;
  const Clock::time_point deadline = Clock::now() + kStepTimeout;
  while (replies.size() < processes.size()) {
    poll(awaited.data(), awaited.size(), kSignalCheckMs);
    RETURN_IF_ERROR(DeferredSignals::Check());
    for (size_t i = 0; i < processes.size(); ++i) {
      if (awaited[i].revents != 0) {
        ASSIGN_OR_RETURN(replies.emplace_back(), processes[i]->TakeReply());
        awaited[i] = {.fd = -1};
      } else if (awaited[i].fd >= 0 && Clock::now() > deadline) {
        return absl::DeadlineExceededError(absl::StrCat(
            processes[i]->name_, " has not answered for ", kStepTimeout.count(), " s"));
      }
    }
  }
  return replies;
}

Process::~Process() {
  if (pid_ <= 0 || wait_status_) return;
  kill(pid_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
}

double Process::CpuSeconds() const {
  clockid_t clock{};
  timespec used{};
  if (clock_getcpuclockid(pid_, &clock) == 0) clock_gettime(clock, &used);
  return static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) / 1e9;
}

absl::Status Process::CheckRunning(std::chrono::milliseconds grace) {
  return WaitForEnd(grace) ? DescribeEnd() : absl::OkStatus();
}

absl::Status Process::Stop(int signal) {
  wire_ = Wire();
  if (!wait_status_) kill(pid_, signal);
  if (!WaitForEnd(kStopTimeout)) return absl::DeadlineExceededError(name_ + " does not stop");
  return wait_status_ == 0 ? absl::OkStatus() : DescribeEnd();
}

bool Process::WaitForEnd(std::chrono::milliseconds timeout) {
  const Clock::time_point deadline = Clock::now() + timeout;
  // waitpid fails if our own parent left SIGCHLD ignored. The child has ended then, too.
  for (int status = 0; !wait_status_;) {
    if (waitpid(pid_, &status, WNOHANG) != 0) {
      wait_status_ = status;
    } else if (Clock::now() >= deadline) {
      return false;
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
  return true;
}

absl::Status Process::DescribeEnd() const {
  constexpr off_t kShownBytes = 2000;
  const off_t from = std::max<off_t>(lseek(output_.get(), 0, SEEK_END) - kShownBytes, 0);
  std::string tail = process::ReadCapture(output_, from);
  absl::StripAsciiWhitespace(&tail);
  const int status = *wait_status_;
  return absl::AbortedError(
      absl::StrCat(name_,
                   WIFEXITED(status) ? absl::StrCat(" exited with code ", WEXITSTATUS(status))
                                     : absl::StrCat(" was killed by signal ", WTERMSIG(status)),
                   tail.empty() ? "" : ". Its last output:\n", tail));
}

absl::StatusOr<Reply> Process::TakeReply() {
  absl::StatusOr<Reply> reply = wire_.Receive<Reply>();
  if (!reply.ok()) return WaitForEnd(kStopTimeout) ? DescribeEnd() : reply.status();
  if (reply->code == absl::StatusCode::kOk) return reply;
  return absl::Status(reply->code, absl::StrCat("in ", name_, ", ", reply->text.view()));
}

}  // namespace npulink::harness
