// One line on stderr for each event. Control characters are escaped, so users' text stays text.
// Where stderr is the journal, a line carries its priority in place of the time.

#ifndef NPULINK_DAEMON_PROCESS_LOG_H_
#define NPULINK_DAEMON_PROCESS_LOG_H_

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace npulink::daemon {

enum class Level { kInfo, kWarning, kError };

void WriteLog(Level level, absl::string_view text);

template <typename... Parts>
void Log(Level level, const Parts&... parts) {
  WriteLog(level, absl::StrCat(parts...));
}

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_PROCESS_LOG_H_
