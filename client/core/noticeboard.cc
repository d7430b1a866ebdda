#include "client/core/noticeboard.h"

#include "client/core/attachment.h"
#include "client/core/calls.h"
#include "proto/ipc/status_macros.h"

namespace npulink::internal {
namespace {

constexpr uint32_t kNoteBytesPerCall = 64 << 10;
// A sender may be as fast as this reader.
constexpr int kMostNoteCalls = 512;

void SetLabel(v1::Call::Label& label, const std::string& name, const std::string& value = "") {
  label.set_name(name);
  label.set_value(value);
}

}  // namespace

Noticeboard::Noticeboard(const Endpoint& endpoint)
    : attachment_(*endpoint.attachment_), endpoint_(endpoint.id_) {}

absl::Status Noticeboard::SendNote(Target target, const std::string& note,
                                   std::chrono::milliseconds timeout) const {
  v1::Call call;
  call.set_note(note);
  return CallDesk(attachment_.tasks(), endpoint_, target, call, timeout).status();
}

absl::StatusOr<std::vector<std::string>> Noticeboard::TakeNotes() const {
  v1::Call call;
  call.set_take_notes(kNoteBytesPerCall);
  std::vector<std::string> notes;
  for (int calls = 0; calls < kMostNoteCalls; ++calls) {
    const absl::StatusOr<v1::Reply> reply =
        CallDesk(attachment_.tasks(), endpoint_, std::nullopt, call, kControlTimeout,
                 {kNoteBytesPerCall + kSmallReply.bytes});
    // Those that were taken must not be lost.
    if (!reply.ok() && notes.empty()) return reply.status();
    if (reply.ok()) notes.insert(notes.end(), reply->notes().begin(), reply->notes().end());
    if (!reply.ok() || !reply->more_notes()) break;
  }
  // Those that name a label say that it was consumed.
  for (const std::string& note : notes) attachment_.labels().Erase(endpoint_, note);
  return notes;
}

absl::Status Noticeboard::Publish(const std::string& name, const std::string& value) const {
  v1::Call call;
  SetLabel(*call.mutable_publish(), name, value);
  RETURN_IF_ERROR(CheckNotForked());
  // First, or a restart just after the call would lose it.
  attachment_.labels().Set(endpoint_, name, value);
  absl::Status status =
      CallDesk(attachment_.tasks(), endpoint_, std::nullopt, call, kControlTimeout).status();
  if (!status.ok()) attachment_.labels().Erase(endpoint_, name);
  return status;
}

absl::Status Noticeboard::Retract(const std::string& name) const {
  v1::Call call;
  SetLabel(*call.mutable_retract(), name);
  RETURN_IF_ERROR(CheckNotForked());
  attachment_.labels().Erase(endpoint_, name);
  return CallDesk(attachment_.tasks(), endpoint_, std::nullopt, call, kControlTimeout).status();
}

absl::StatusOr<std::string> Noticeboard::LookUp(Target target, const std::string& name,
                                                std::chrono::milliseconds timeout) const {
  v1::Call call;
  SetLabel(*call.mutable_look_up(), name);
  ASSIGN_OR_RETURN(const v1::Reply reply,
                   CallDesk(attachment_.tasks(), endpoint_, target, call, timeout));
  return reply.value();
}

absl::Status Noticeboard::Consume(Target target, const std::string& name, const std::string& value,
                                  std::chrono::milliseconds timeout) const {
  v1::Call call;
  SetLabel(*call.mutable_consume(), name, value);
  return CallDesk(attachment_.tasks(), endpoint_, target, call, timeout).status();
}

}  // namespace npulink::internal
