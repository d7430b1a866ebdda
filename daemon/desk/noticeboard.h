// A session's labels, and the notes that wait for its endpoints. call.proto describes the calls.

#ifndef NPULINK_DAEMON_DESK_NOTICEBOARD_H_
#define NPULINK_DAEMON_DESK_NOTICEBOARD_H_

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "npulink/v1/call.pb.h"

namespace npulink::daemon {

class Noticeboard {
 public:
  absl::Status Leave(uint32_t endpoint, const std::string& note);
  v1::Reply TakeNotes(uint32_t endpoint, size_t room);

  absl::Status Publish(uint32_t endpoint, const v1::Call::Label& label);
  void Retract(uint32_t endpoint, const std::string& name) { labels_.erase({endpoint, name}); }
  absl::StatusOr<v1::Reply> LookUp(uint32_t endpoint, const std::string& name) const;
  void Consume(uint32_t endpoint, const v1::Call::Label& label);

  void Forget(uint32_t endpoint);

 private:
  std::map<uint32_t, std::deque<std::string>> notes_;
  std::map<std::pair<uint32_t, std::string>, std::string> labels_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_DESK_NOTICEBOARD_H_
