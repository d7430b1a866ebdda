#include "proto/versions.h"

#include "absl/strings/str_cat.h"
#include "proto/base/text.h"

namespace npulink {
namespace {

constexpr size_t kMaxReleaseBytes = 32;

std::string Introduce(const Speaker& speaker) {
  return absl::StrCat(speaker.name, " (release ", ShownRelease(speaker.release),
                      ") speaks protocol ", speaker.protocol);
}

}  // namespace

absl::string_view Release() { return NPULINK_VERSION; }

std::string ShownRelease(absl::string_view stated) {
  return stated.empty() ? "unknown" : base::Printable(stated.substr(0, kMaxReleaseBytes));
}

absl::Status CheckSameProtocol(const Speaker& one, const Speaker& other) {
  if (one.protocol == other.protocol) return absl::OkStatus();
  const Speaker& older = one.protocol < other.protocol ? one : other;
  return absl::FailedPreconditionError(
      absl::StrCat(Introduce(one), ", and ", Introduce(other), "; upgrade ", older.name));
}

}  // namespace npulink
