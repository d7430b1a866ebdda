// Feeds systemd's watchdog for as long as every event loop answers.

#ifndef NPULINK_DAEMON_PROCESS_WATCHDOG_H_
#define NPULINK_DAEMON_PROCESS_WATCHDOG_H_

#include <atomic>
#include <chrono>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "driver/runtime/executor.h"

namespace npulink::daemon {

class Watchdog {
 public:
  struct Loop {
    std::string name;
    driver::Executor* executor;
  };

  // The result is null if systemd does not watch. Destroy it before the loops stop.
  static std::unique_ptr<Watchdog> StartIfWanted(std::vector<Loop> loops);

  Watchdog(std::vector<Loop> loops, std::chrono::microseconds period);

 private:
  // Asks every loop for a sign of life, if all gave the last one. Never waits for a loop.
  void CallRoll();

  const std::vector<Loop> loops_;
  // There is one for each loop. Shared, since a loop may answer when the watchdog is gone.
  const std::shared_ptr<std::vector<std::atomic<bool>>> owes_answer_;
  std::jthread thread_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_PROCESS_WATCHDOG_H_
