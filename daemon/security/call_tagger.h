// Tells the daemon on which connection a gRPC call came.
//
// gRPC documents no way to ask that. So each connection has a secret tag, which is added to the
// metadata of its calls on their way to gRPC. A caller can add metadata too, but knows no tag.

#ifndef NPULINK_DAEMON_SECURITY_CALL_TAGGER_H_
#define NPULINK_DAEMON_SECURITY_CALL_TAGGER_H_

#include <string>

#include "absl/strings/string_view.h"
#include "daemon/security/frame_scanner.h"

namespace npulink::daemon {

inline constexpr absl::string_view kConnectionTagKey = "npulink-connection";

class CallTagger {
 public:
  CallTagger();

  const std::string& tag() const { return tag_; }

  // Takes the next bytes from the caller, and gives those for gRPC.
  std::string Pass(absl::string_view bytes);

 private:
  std::string tag_;
  FrameScanner scanner_{FrameScanner::kClientPrefaceBytes};
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_SECURITY_CALL_TAGGER_H_
