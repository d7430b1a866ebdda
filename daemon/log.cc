#include "daemon/log.h"

#include <cstdio>
#include <string>

#include "absl/time/clock.h"

namespace npulink::daemon {

void WriteLog(Level level, absl::string_view text) {
  std::string line = absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ ", absl::Now(), absl::UTCTimeZone());
  if (level != Level::kInfo) line += level == Level::kWarning ? "warning: " : "error: ";
  for (const unsigned char byte : text) {
    if (byte >= ' ' && byte <= '~') {
      line += static_cast<char>(byte);
    } else {
      absl::StrAppend(&line, "\\x", absl::Hex(byte, absl::kZeroPad2));
    }
  }
  line += '\n';
  std::fputs(line.c_str(), stderr);
}

}  // namespace npulink::daemon
