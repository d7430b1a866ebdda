// A session's links, written down in its ring. That is the client's memory, so it outlasts this
// daemon, and what is read from it is the client's word: it can only describe the client's own
// ends, and no link resumes unless its other end agrees.

#ifndef NPULINK_DAEMON_LINK_JOURNAL_H_
#define NPULINK_DAEMON_LINK_JOURNAL_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "proto/ipc/ring.h"

namespace npulink::daemon {

// The object lives on the control loop.
class LinkJournal {
 public:
  explicit LinkJournal(std::shared_ptr<ipc::SessionRing> ring) : ring_(std::move(ring)) {}

  // The result is what an earlier daemon left, by slot. Only before any Write; the slots stay
  // taken.
  std::vector<std::pair<uint32_t, ipc::LinkRecord>> Load();
  // Gives the slot, if one is free.
  std::optional<uint32_t> Write(const ipc::LinkRecord& record);
  void Erase(uint32_t slot);

 private:
  const std::shared_ptr<ipc::SessionRing> ring_;
  uint32_t used_ = 0;
  std::vector<uint32_t> free_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_LINK_JOURNAL_H_
