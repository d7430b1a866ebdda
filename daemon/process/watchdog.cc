#include "daemon/process/watchdog.h"

#include <pthread.h>

#include <condition_variable>
#include <utility>

#include "absl/strings/str_join.h"
#include "daemon/process/log.h"
#include "daemon/process/systemd.h"
#include "proto/base/mutex.h"

namespace npulink::daemon {

std::unique_ptr<Watchdog> Watchdog::StartIfWanted(std::vector<Loop> loops) {
  const std::optional<std::chrono::microseconds> timeout = WatchdogTimeout();
  if (!timeout) return nullptr;
  // An answer counts only at the next call, so a loop may take up to five of these.
  return std::make_unique<Watchdog>(std::move(loops), *timeout / 6);
}

Watchdog::Watchdog(std::vector<Loop> loops, std::chrono::microseconds period)
    : loops_(std::move(loops)),
      owes_answer_(std::make_shared<std::vector<std::atomic<bool>>>(loops_.size())),
      thread_([this, period](const std::stop_token& stop) {
        base::Mutex mutex;
        base::Lock lock(mutex);
        std::condition_variable_any sleeper;
        while (!stop.stop_requested()) {
          CallRoll();
          sleeper.wait_for(lock, stop, period, [] { return false; });
        }
      }) {
  pthread_setname_np(thread_.native_handle(), "watchdog");
}

void Watchdog::CallRoll() {
  std::vector<std::string> silent;
  for (size_t i = 0; i < loops_.size(); ++i) {
    if ((*owes_answer_)[i]) silent.push_back(loops_[i].name);
  }
  if (!silent.empty()) {
    return Log(Level::kWarning, "no answer from ", absl::StrJoin(silent, ", "),
               "; if this lasts, systemd's watchdog ends the daemon");
  }
  FeedWatchdog();
  for (size_t i = 0; i < loops_.size(); ++i) {
    (*owes_answer_)[i] = true;
    loops_[i].executor->Post([owes_answer = owes_answer_, i] { (*owes_answer)[i] = false; });
  }
}

}  // namespace npulink::daemon
