// What the daemon tells systemd. Without systemd, these do nothing.
//
// The protocols are stable, and sd_notify(3) and sd_listen_fds(3) describe them. libsystemd would
// tie the program to one distribution.

#ifndef NPULINK_DAEMON_PROCESS_SYSTEMD_H_
#define NPULINK_DAEMON_PROCESS_SYSTEMD_H_

#include <chrono>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace npulink::daemon {

enum class Phase { kReady, kReloading, kStopping, kFailed };

// `systemctl status` shows the text, escaped as in the log.
void Announce(Phase phase, absl::string_view text);

// This says how long systemd waits for FeedWatchdog before it ends the daemon. Empty if it does not
// watch.
std::optional<std::chrono::microseconds> WatchdogTimeout();
void FeedWatchdog();

// The sockets that systemd has passed have the descriptors from this one on.
inline constexpr int kFirstPassedSocket = 3;
absl::StatusOr<int> TakePassedSockets();
bool ListensAt(int socket, int type, const std::string& path);

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_PROCESS_SYSTEMD_H_
