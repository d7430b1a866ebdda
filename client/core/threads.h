// How the library starts threads and waits, as a guest in someone else's process.

#ifndef NPULINK_CLIENT_CORE_THREADS_H_
#define NPULINK_CLIENT_CORE_THREADS_H_

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <functional>
#include <thread>

#include "absl/status/statusor.h"

namespace npulink::internal {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;

// A daemon that is away. Calls wait for it until `patience_ends`, and from then on fail at once.
struct Absence {
  absl::Status reason;
  Deadline patience_ends;
};

// Rounded up, and at least 1 ms.
std::chrono::milliseconds TimeLeft(Deadline deadline);

// Threads that start while this lives inherit the mask, and never take the application's signals.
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

// Returns when the daemon has moved `counter` on from `seen`, at the deadline, or earlier. It spins
// briefly, then sleeps, counted in `sleepers`.
void AwaitChange(const std::atomic<uint32_t>& counter, uint32_t seen,
                 std::atomic<uint32_t>& sleepers, Deadline deadline);

// Ends every AwaitChange on a counter by adding 1 to it, so no daemon may be using it.
void Interrupt(std::atomic<uint32_t>& counter);

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_THREADS_H_
