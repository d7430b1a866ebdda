#include "client/core/threads.h"

#include <pthread.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/ipc/futex.h"
#include "proto/ipc/yielder.h"

namespace npulink::internal {

std::chrono::milliseconds TimeLeft(Deadline deadline) {
  return std::max(std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()),
                  std::chrono::milliseconds(1));
}

SignalsBlocked::SignalsBlocked() {
  sigset_t all;
  sigfillset(&all);
  // A thread's own faults cannot be put off; blocking them only bypasses the crash handlers.
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&all, fault);
  pthread_sigmask(SIG_BLOCK, &all, &previous_);
}

SignalsBlocked::~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

absl::StatusOr<std::thread> StartThread(const char* name, std::function<void()> body) {
  const SignalsBlocked blocked;
  try {
    return std::thread([name, run = std::move(body)] {
      pthread_setname_np(pthread_self(), name);
      run();
    });
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot start the thread ", name, ": ", error.what()));
  }
}

void AwaitChange(const std::atomic<uint32_t>& counter, uint32_t seen,
                 std::atomic<uint32_t>& sleepers, Deadline deadline) {
  thread_local ipc::Yielder yielder;
  const Deadline spin_end = std::min(deadline, Clock::now() + ipc::kSpinTime);
  do {
    if (counter.load(std::memory_order_acquire) != seen) return;
  } while (yielder.SpinUntil(spin_end));

  sleepers.fetch_add(1);
  if (counter.load() == seen) ipc::FutexWait(counter, seen, deadline - Clock::now());
  sleepers.fetch_sub(1);
}

void Interrupt(std::atomic<uint32_t>& counter) {
  // Waking alone would miss a thread that is about to sleep.
  counter.fetch_add(1);
  ipc::FutexWakeAll(counter);
}

}  // namespace npulink::internal
