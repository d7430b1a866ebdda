#include "client/core/api/private.h"

#include "client/core/ring/timed_task.h"
#include "client/core/session/session_impl.h"
#include "npulink/v1/call.pb.h"
#include "proto/base/status_macros.h"

namespace npulink::internal {
namespace {

// Without a target, the call goes to the endpoint itself. The result is the reply's value.
absl::StatusOr<std::string> MakeCall(TaskRing& ring, uint32_t endpoint,
                                     std::optional<Target> target, const v1::Call& call,
                                     std::chrono::milliseconds timeout) {
  constexpr RoomForReply kRoomForLabel{1088};
  RETURN_IF_ERROR(CheckNotForked());
  ASSIGN_OR_RETURN(timeout, CheckTimeout(timeout));
  const std::string request = call.SerializeAsString();
  std::string reply;
  RETURN_IF_ERROR(RunTask(ring,
                          {target ? ipc::TaskKind::kCall : ipc::TaskKind::kOwnCall, endpoint,
                           target.value_or(Target()), absl::string_view(request), kRoomForLabel},
                          Clock::now() + timeout, target ? &reply : nullptr));
  v1::Reply parsed;
  if (parsed.ParseFromString(reply)) return parsed.value();
  return absl::InternalError("the reply to a call is malformed");
}

void SetLabel(v1::Call::Label& label, const std::string& name, const std::string& value = "") {
  label.set_name(name);
  label.set_value(value);
}

}  // namespace

Mailbox::Mailbox(const Endpoint& endpoint) : impl_(*endpoint.impl_), endpoint_(endpoint.id_) {}

absl::Status Mailbox::SendNote(Target target, const std::string& note,
                               std::chrono::milliseconds timeout) const {
  v1::Call call;
  call.set_note(note);
  return MakeCall(impl_.tasks(), endpoint_, target, call, timeout).status();
}

absl::StatusOr<std::vector<std::string>> Mailbox::TakeNotes() const {
  RETURN_IF_ERROR(CheckNotForked());
  // A program that only serves makes no other call that could tell it.
  RETURN_IF_ERROR(impl_.resources().TakeLostName(endpoint_));
  return impl_.notes().Take(endpoint_);
}

absl::StatusOr<std::vector<std::string>> Mailbox::TakeConsumed() const {
  RETURN_IF_ERROR(CheckNotForked());
  return impl_.labels().TakeConsumed(endpoint_);
}

absl::Status Mailbox::Publish(const std::string& name, const std::string& value) const {
  v1::Call call;
  SetLabel(*call.mutable_publish(), name, value);
  RETURN_IF_ERROR(CheckNotForked());
  // First, or a restart just after the call would lose it.
  call.mutable_publish()->set_id(impl_.labels().Set({endpoint_, name}, value));
  absl::Status status =
      MakeCall(impl_.tasks(), endpoint_, std::nullopt, call, kControlTimeout).status();
  // The next daemon may have been told of it already.
  if (absl::IsUnavailable(status)) Retract(name).IgnoreError();
  if (!status.ok()) impl_.labels().Erase({endpoint_, name});
  return status;
}

absl::Status Mailbox::Retract(const std::string& name) const {
  v1::Call call;
  SetLabel(*call.mutable_retract(), name);
  RETURN_IF_ERROR(CheckNotForked());
  impl_.labels().Erase({endpoint_, name});
  // A daemon that has ended has lost the label, and the next will not be told of it.
  const std::shared_ptr<const DaemonConnection> daemon = impl_.connection().daemon();
  if (daemon->HasEnded()) return absl::OkStatus();
  absl::Status status = daemon->cleanup_budget().Bound(kControlTimeout, [&](Deadline deadline) {
    return MakeCall(impl_.tasks(), endpoint_, std::nullopt, call, TimeLeft(deadline)).status();
  });
  return !status.ok() && daemon->HasEnded() ? absl::OkStatus() : status;
}

absl::StatusOr<std::string> Mailbox::LookUp(Target target, const std::string& name,
                                            std::chrono::milliseconds timeout) const {
  v1::Call call;
  SetLabel(*call.mutable_look_up(), name);
  return MakeCall(impl_.tasks(), endpoint_, target, call, timeout);
}

absl::Status Mailbox::Consume(Target target, const std::string& name, const std::string& value,
                              std::chrono::milliseconds timeout) const {
  v1::Call call;
  SetLabel(*call.mutable_consume(), name, value);
  return MakeCall(impl_.tasks(), endpoint_, target, call, timeout).status();
}

}  // namespace npulink::internal
