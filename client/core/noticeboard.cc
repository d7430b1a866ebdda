#include "client/core/noticeboard.h"

#include "client/core/attachment.h"
#include "client/core/calls.h"
#include "proto/ipc/status_macros.h"

namespace npulink::internal {
namespace {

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
  RETURN_IF_ERROR(CheckNotForked());
  // A program that only serves makes no other call that could tell it.
  RETURN_IF_ERROR(attachment_.objects().TakeLostName(endpoint_));
  return attachment_.notes().Take(endpoint_);
}

absl::StatusOr<std::vector<std::string>> Noticeboard::TakeConsumed() const {
  RETURN_IF_ERROR(CheckNotForked());
  return attachment_.labels().TakeConsumed(endpoint_);
}

absl::Status Noticeboard::Publish(const std::string& name, const std::string& value) const {
  v1::Call call;
  SetLabel(*call.mutable_publish(), name, value);
  RETURN_IF_ERROR(CheckNotForked());
  // First, or a restart just after the call would lose it.
  call.mutable_publish()->set_id(attachment_.labels().Set({endpoint_, name}, value));
  absl::Status status =
      CallDesk(attachment_.tasks(), endpoint_, std::nullopt, call, kControlTimeout).status();
  // The next daemon may have been told of it already.
  if (absl::IsUnavailable(status)) Retract(name).IgnoreError();
  if (!status.ok()) attachment_.labels().Erase({endpoint_, name});
  return status;
}

absl::Status Noticeboard::Retract(const std::string& name) const {
  v1::Call call;
  SetLabel(*call.mutable_retract(), name);
  RETURN_IF_ERROR(CheckNotForked());
  attachment_.labels().Erase({endpoint_, name});
  // A daemon that has ended has lost the label, and the next will not be told of it.
  const std::shared_ptr<const Line> line = attachment_.connection().line();
  if (line->HasEnded()) return absl::OkStatus();
  absl::Status status = line->silence().Bound(kControlTimeout, [&](Deadline deadline) {
    return CallDesk(attachment_.tasks(), endpoint_, std::nullopt, call, TimeLeft(deadline))
        .status();
  });
  return !status.ok() && line->HasEnded() ? absl::OkStatus() : status;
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
