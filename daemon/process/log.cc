#include "daemon/process/log.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "absl/time/clock.h"
#include "proto/base/text.h"

namespace npulink::daemon {
namespace {

// The variable alone may have been inherited by a process whose stderr goes elsewhere.
bool StderrIsJournal() {
  const char* const stream = secure_getenv("JOURNAL_STREAM");
  struct stat file {};
  return stream != nullptr && fstat(STDERR_FILENO, &file) == 0 &&
         absl::StrCat(file.st_dev, ":", file.st_ino) == stream;
}

// The journal takes these prefixes as syslog's priorities, as sd-daemon(3) says.
constexpr std::array kJournalPriorities = {"<7>", "<6>", "<4>", "<3>"};

}  // namespace

void WriteLog(Level level, absl::string_view text) {
  static const bool to_journal = StderrIsJournal();
  std::string line =
      to_journal ? kJournalPriorities.at(static_cast<size_t>(level))
                 : absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ ", absl::Now(), absl::UTCTimeZone());
  if (level != Level::kInfo)
    absl::StrAppend(&line, kLevelNames.at(static_cast<size_t>(level)), ": ");
  absl::StrAppend(&line, base::Printable(text, base::Escapes::kHexBeyondAscii), "\n");
  std::fputs(line.c_str(), stderr);
}

}  // namespace npulink::daemon
