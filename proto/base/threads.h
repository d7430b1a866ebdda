// Deadlines, and threads that behave as guests in someone else's process.

#ifndef NPULINK_PROTO_BASE_THREADS_H_
#define NPULINK_PROTO_BASE_THREADS_H_

#include <chrono>
#include <csignal>
#include <functional>
#include <thread>

#include "absl/status/statusor.h"

namespace npulink::base {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;

// The result is rounded up, and is at least 1 ms.
std::chrono::milliseconds TimeLeft(Deadline deadline);

// Threads that start while this lives inherit its mask, and never take the application's signals.
class SignalsBlocked {
 public:
  SignalsBlocked();
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked();

 private:
  sigset_t previous_{};
};

// `name` is a literal of at most 15 characters.
absl::StatusOr<std::thread> StartThread(const char* name, std::function<void()> body);

}  // namespace npulink::base

#endif  // NPULINK_PROTO_BASE_THREADS_H_
