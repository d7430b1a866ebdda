// One line on stderr for each event. Control characters are escaped, so users' text stays text.
// Where stderr is the journal, a line carries its priority in place of the time.

#ifndef NPULINK_DAEMON_PROCESS_LOG_H_
#define NPULINK_DAEMON_PROCESS_LOG_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace npulink::daemon {

enum class Level : uint8_t { kDebug, kInfo, kWarning, kError };
inline constexpr auto kLevelNames =
    std::to_array<absl::string_view>({"debug", "info", "warning", "error"});

// Lines below this level are left out. Any thread may use it.
inline std::atomic<Level> log_level = Level::kInfo;

void WriteLog(Level level, absl::string_view text);

template <typename... Parts>
void Log(Level level, const Parts&... parts) {
  if (level >= log_level) WriteLog(level, absl::StrCat(parts...));
}

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_PROCESS_LOG_H_
