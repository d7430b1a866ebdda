// What the daemon tells systemd. Without systemd, these do nothing.

#ifndef NPULINK_DAEMON_PROCESS_SYSTEMD_H_
#define NPULINK_DAEMON_PROCESS_SYSTEMD_H_

#include <chrono>
#include <optional>

#include "absl/strings/string_view.h"

namespace npulink::daemon {

enum class Phase { kReady, kReloading, kStopping, kFailed };

// `systemctl status` shows the text, escaped as in the log.
void Announce(Phase phase, absl::string_view text);

// How long systemd waits for FeedWatchdog before it ends the daemon. Empty if it does not watch.
std::optional<std::chrono::microseconds> WatchdogTimeout();
void FeedWatchdog();

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_PROCESS_SYSTEMD_H_
