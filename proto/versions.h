// Which releases of npulink can work together. docs/building.md has the promises.

#ifndef NPULINK_PROTO_VERSIONS_H_
#define NPULINK_PROTO_VERSIONS_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace npulink {

// The versions of a protocol that a program speaks, both ends included. A new version is for a
// change that the other side cannot just skip.
struct Protocols {
  uint32_t oldest = 0;
  uint32_t newest = 0;
};

// A daemon serves all from this to ipc::kClientProtocolVersion. It never rises, since a released
// library must work with every later daemon.
inline constexpr uint32_t kOldestClientProtocol = 1;
// It must overlap the range of the release before, so that nodes can be upgraded one at a time.
inline constexpr Protocols kPeerProtocols{.oldest = 1, .newest = 1};

// Of this build, such as "1.2.0".
absl::string_view Release();

// What another process gave as its release, made short and safe to show.
std::string ShownRelease(absl::string_view stated);

struct Speaker {
  std::string name;
  // As it was stated.
  absl::string_view release;
  Protocols protocols;
};

// The newest version that both speak. Else kFailedPrecondition, which names both releases and the
// one to upgrade.
absl::StatusOr<uint32_t> AgreeOnProtocol(const Speaker& one, const Speaker& other);

}  // namespace npulink

#endif  // NPULINK_PROTO_VERSIONS_H_
