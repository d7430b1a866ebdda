#include "daemon/desk/noticeboard.h"

#include "absl/strings/str_cat.h"

namespace npulink::daemon {
namespace {

constexpr size_t kMaxNoteBytes = 4096;
constexpr size_t kMaxUnreadNotes = 4096;
constexpr size_t kMaxLabels = 65536;
constexpr size_t kMaxLabelNameBytes = 512;
constexpr size_t kMaxLabelValueBytes = 1024;
// More than protobuf needs around a note.
constexpr size_t kNoteFramingBytes = 8;

}  // namespace

absl::Status Noticeboard::Leave(uint32_t endpoint, const std::string& note) {
  if (note.size() > kMaxNoteBytes) {
    return absl::InvalidArgumentError(absl::StrCat("a note may have ", kMaxNoteBytes, " bytes"));
  }
  std::deque<std::string>& unread = notes_[endpoint];
  if (unread.size() >= kMaxUnreadNotes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the other end has ", kMaxUnreadNotes, " unread notes; try again when it has read some"));
  }
  unread.push_back(note);
  return absl::OkStatus();
}

v1::Reply Noticeboard::TakeNotes(uint32_t endpoint, size_t room) {
  v1::Reply reply;
  const auto found = notes_.find(endpoint);
  if (found == notes_.end()) return reply;
  std::deque<std::string>& unread = found->second;
  for (; !unread.empty() && unread.front().size() + kNoteFramingBytes <= room; unread.pop_front()) {
    room -= unread.front().size() + kNoteFramingBytes;
    reply.add_notes(std::move(unread.front()));
  }
  reply.set_more_notes(!unread.empty());
  if (unread.empty()) notes_.erase(found);
  return reply;
}

absl::Status Noticeboard::Publish(uint32_t endpoint, const v1::Call::Label& label) {
  if (label.name().size() > kMaxLabelNameBytes || label.value().size() > kMaxLabelValueBytes) {
    return absl::InvalidArgumentError(absl::StrCat("a label's name may have ", kMaxLabelNameBytes,
                                                   " bytes, and its value ", kMaxLabelValueBytes));
  }
  // A consumed label takes room until its note is read.
  const auto unread = notes_.find(endpoint);
  const size_t consumed = unread == notes_.end() ? 0 : unread->second.size();
  const bool full = labels_.size() >= kMaxLabels || consumed >= kMaxLabels;
  if (full && !labels_.contains({endpoint, label.name()})) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a process may have ", kMaxLabels, " labels or cache keys; remove some"));
  }
  labels_[{endpoint, label.name()}] = label.value();
  return absl::OkStatus();
}

absl::StatusOr<v1::Reply> Noticeboard::LookUp(uint32_t endpoint, const std::string& name) const {
  const auto found = labels_.find({endpoint, name});
  if (found == labels_.end()) return absl::NotFoundError("the other end has no such label");
  v1::Reply reply;
  reply.set_value(found->second);
  return reply;
}

void Noticeboard::Consume(uint32_t endpoint, const v1::Call::Label& label) {
  const auto found = labels_.find({endpoint, label.name()});
  if (found == labels_.end() || found->second != label.value()) return;
  labels_.erase(found);
  notes_[endpoint].push_back(label.name());
}

void Noticeboard::Forget(uint32_t endpoint) {
  notes_.erase(endpoint);
  const auto first = labels_.lower_bound({endpoint, ""});
  auto last = first;
  while (last != labels_.end() && last->first.first == endpoint) ++last;
  labels_.erase(first, last);
}

}  // namespace npulink::daemon
