// Leaves the notes that come for a session's endpoints in its ring, where its process reads them.

#ifndef NPULINK_DAEMON_CALLS_NOTE_WRITER_H_
#define NPULINK_DAEMON_CALLS_NOTE_WRITER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "proto/ipc/records.h"

namespace npulink::daemon {

class NoteWriter {
 public:
  absl::Status Leave(ipc::NoteSlots& slots, uint32_t endpoint, const std::string& note);

 private:
  struct Unread {
    uint32_t slot;
    uint32_t endpoint;
  };

  // Finds the slots that the client has freed, and at first those that an earlier daemon filled.
  void CatchUp(const ipc::NoteSlots& slots);

  std::optional<uint32_t> takes_seen_;
  uint32_t used_ = 0;
  std::vector<Unread> unread_;
  std::vector<uint32_t> free_;
  std::map<uint32_t, uint32_t> unread_by_endpoint_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_CALLS_NOTE_WRITER_H_
