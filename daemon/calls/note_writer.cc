#include "daemon/calls/note_writer.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace npulink::daemon {
namespace {

constexpr uint32_t kMaxUnreadNotes = 4096;

absl::Status TooManyUnread(uint32_t count, const char* whose) {
  return absl::ResourceExhaustedError(
      absl::StrCat(whose, " has ", count, " unread notes; try again when it has read some"));
}

}  // namespace

void NoteWriter::CatchUp(const ipc::NoteSlots& slots) {
  const uint32_t takes = slots.takes.load();
  const std::optional<uint32_t> seen = std::exchange(takes_seen_, takes);
  if (seen == takes) return;
  if (!seen) {
    used_ = std::min(slots.used.load(), ipc::kNoteSlots);
    for (uint32_t slot = 0; slot < used_; ++slot) {
      unread_.push_back({slot, slots.headers[slot].endpoint.load()});
      ++unread_by_endpoint_[unread_.back().endpoint];
    }
  }
  std::erase_if(unread_, [&](const Unread& note) {
    if (slots.headers[note.slot].endpoint.load() != 0) return false;
    if (--unread_by_endpoint_[note.endpoint] == 0) unread_by_endpoint_.erase(note.endpoint);
    free_.push_back(note.slot);
    return true;
  });
}

absl::Status NoteWriter::Leave(ipc::NoteSlots& slots, uint32_t endpoint, const std::string& note) {
  if (note.size() > ipc::kMaxNoteBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("a note may have ", ipc::kMaxNoteBytes, " bytes"));
  }
  CatchUp(slots);
  if (free_.empty()) {
    if (used_ == ipc::kNoteSlots) return TooManyUnread(used_, "the other end's process");
    free_.push_back(used_++);
    slots.used.store(used_);
  }
  uint32_t& unread = unread_by_endpoint_[endpoint];
  if (unread >= kMaxUnreadNotes) return TooManyUnread(unread, "the other end");
  ++unread;
  const uint32_t slot = free_.back();
  free_.pop_back();
  unread_.push_back({slot, endpoint});

  ipc::NoteSlots::Header& header = slots.headers[slot];
  const uint64_t number = slots.newest.load() + 1;
  header.size = note.copy(slots.texts[slot].data(), note.size());
  header.number = number;
  header.endpoint.store(endpoint);
  slots.newest.store(number);
  return absl::OkStatus();
}

}  // namespace npulink::daemon
