#include "proto/versions.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace npulink {
namespace {

constexpr size_t kMaxReleaseBytes = 32;

std::string Introduce(const Speaker& speaker) {
  const auto [oldest, newest] = speaker.protocols;
  return absl::StrCat(speaker.name, " (release ", ShownRelease(speaker.release), ") speaks ",
                      oldest == newest ? absl::StrCat("protocol ", oldest)
                                       : absl::StrCat("protocols ", oldest, " to ", newest));
}

}  // namespace

absl::string_view Release() { return NPULINK_VERSION; }

std::string ShownRelease(absl::string_view stated) {
  return stated.empty() ? "unknown" : absl::CHexEscape(stated.substr(0, kMaxReleaseBytes));
}

absl::StatusOr<uint32_t> AgreeOnProtocol(const Speaker& one, const Speaker& other) {
  const Speaker& older = one.protocols.newest < other.protocols.newest ? one : other;
  if (older.protocols.newest >= std::max(one.protocols.oldest, other.protocols.oldest)) {
    return older.protocols.newest;
  }
  return absl::FailedPreconditionError(
      absl::StrCat(Introduce(one), ", and ", Introduce(other), "; upgrade ", older.name));
}

}  // namespace npulink
