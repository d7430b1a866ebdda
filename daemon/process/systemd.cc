#include "daemon/process/systemd.h"

#include <systemd/sd-daemon.h>

#include "absl/strings/str_cat.h"
#include "daemon/process/log.h"
#include "proto/base/text.h"

namespace npulink::daemon {
namespace {

const char* AssignmentOf(Phase phase) {
  switch (phase) {
    case Phase::kReady:
      return "READY=1\n";
    case Phase::kReloading:
      return "RELOADING=1\n";
    case Phase::kStopping:
      return "STOPPING=1\n";
    case Phase::kFailed:
      break;
  }
  return "";
}

}  // namespace

void Announce(Phase phase, absl::string_view text) {
  // systemd drops a message of more than 4 KiB whole.
  constexpr size_t kLongestText = 1000;
  const std::string status =
      base::Printable(text.substr(0, kLongestText), base::Escapes::kHexBeyondAscii);
  sd_notify(0, absl::StrCat(AssignmentOf(phase), "STATUS=", status).c_str());
}

std::optional<std::chrono::microseconds> WatchdogTimeout() {
  uint64_t microseconds = 0;
  if (sd_watchdog_enabled(0, &microseconds) <= 0) return std::nullopt;
  return std::chrono::microseconds(microseconds);
}

void FeedWatchdog() { sd_notify(0, "WATCHDOG=1"); }

}  // namespace npulink::daemon
