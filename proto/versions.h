// Which releases of npulink can work together. docs/install.md has the promises.

#ifndef NPULINK_PROTO_VERSIONS_H_
#define NPULINK_PROTO_VERSIONS_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace npulink {

// This is the version of what daemons say to each other, on the control connection and on lanes.
// That between a library and its daemon is ipc::kClientProtocolVersion.
inline constexpr uint32_t kPeerProtocolVersion = 2;

// The result is the release of this build, such as "1.2.0".
absl::string_view Release();

// The result is what another process gave as its release, made short and safe to show.
std::string ShownRelease(absl::string_view stated);

struct Speaker {
  std::string name;
  // As it was stated.
  absl::string_view release;
  uint32_t protocol = 0;
};

// Unless both speak the same: kFailedPrecondition, which names both releases and the one to
// upgrade.
absl::Status CheckSameProtocol(const Speaker& one, const Speaker& other);

}  // namespace npulink

#endif  // NPULINK_PROTO_VERSIONS_H_
