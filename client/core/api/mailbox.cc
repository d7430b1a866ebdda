#include "client/core/api/private.h"

#include "client/core/api/boundary.h"
#include "npulink/v1/call.pb.h"
#include "proto/base/status_macros.h"

namespace npulink::internal {
namespace {

// Without a target, the call goes to the endpoint itself. The result is the reply's value.
absl::StatusOr<std::string> MakeCall(const npulink_endpoint& endpoint, std::optional<Target> target,
                                     const v1::Call& call, std::chrono::milliseconds timeout) {
  constexpr RoomForReply kRoomForLabel{1088};

  ASSIGN_OR_RETURN(timeout, CheckTimeout(timeout));
  const std::string request = call.SerializeAsString();
  std::string reply;
  RETURN_IF_ERROR(RunTask(endpoint.impl->tasks(),
                          {target ? ipc::TaskKind::kCall : ipc::TaskKind::kOwnCall, endpoint.id,
                           target.value_or(Target()), absl::string_view(request), kRoomForLabel},
                          Clock::now() + timeout, target ? &reply : nullptr));
  v1::Reply parsed;
  if (parsed.ParseFromString(reply)) return parsed.value();
  return absl::InternalError("the reply to a call is malformed");
}

void SetLabel(v1::Call::Label& label, npulink_text name, npulink_text value = {}) {
  label.set_name(std::string(View(name)));
  label.set_value(std::string(View(value)));
}

absl::Status GiveTexts(const absl::StatusOr<std::vector<std::string>>& list,
                       npulink_private_sink sink, void* texts) {
  RETURN_IF_ERROR(list.status());
  for (const std::string& text : *list) sink(texts, detail::Text(text));
  return absl::OkStatus();
}

}  // namespace

extern "C" {

npulink_error* npulink_private_send_note(npulink_endpoint* endpoint, npulink_target target,
                                         npulink_text note, int64_t timeout_ms) {
  return Serve({}, [&] {
    v1::Call call;
    call.set_note(std::string(View(note)));
    return MakeCall(*endpoint, TargetOf(target), call, milliseconds(timeout_ms)).status();
  });
}

npulink_error* npulink_private_take_notes(npulink_endpoint* endpoint, npulink_private_sink sink,
                                          void* texts) {
  return Serve({}, [&] {
    // A program that only serves makes no other call that could tell it.
    RETURN_IF_ERROR(endpoint->impl->resources().TakeLostName(endpoint->id));
    return GiveTexts(endpoint->impl->notes().Take(endpoint->id), sink, texts);
  });
}

npulink_error* npulink_private_take_consumed(npulink_endpoint* endpoint, npulink_private_sink sink,
                                             void* texts) {
  return Serve({}, [&] {
    return GiveTexts(endpoint->impl->labels().TakeConsumed(endpoint->id), sink, texts);
  });
}

npulink_error* npulink_private_publish(npulink_endpoint* endpoint, npulink_text name,
                                       npulink_text value) {
  return Serve({}, [&] {
    v1::Call call;
    v1::Call::Label& label = *call.mutable_publish();
    SetLabel(label, name, value);
    // This comes first, or a restart just after the call would lose the label.
    label.set_id(endpoint->impl->labels().Set({endpoint->id, label.name()}, label.value()));
    absl::Status status = MakeCall(*endpoint, std::nullopt, call, kControlTimeout).status();
    // The next daemon may have been told of it already.
    if (absl::IsUnavailable(status)) npulink_error_free(npulink_private_retract(endpoint, name));
    if (!status.ok()) endpoint->impl->labels().Erase({endpoint->id, label.name()});
    return status;
  });
}

npulink_error* npulink_private_retract(npulink_endpoint* endpoint, npulink_text name) {
  return Serve({}, [&] {
    v1::Call call;
    SetLabel(*call.mutable_retract(), name);
    endpoint->impl->labels().Erase({endpoint->id, call.retract().name()});
    // A daemon that has ended has lost the label, and the next will not be told of it.
    const std::shared_ptr<const DaemonConnection> daemon = endpoint->impl->connection().daemon();
    if (daemon->HasEnded()) return absl::OkStatus();
    absl::Status status = daemon->cleanup_budget().Bound(kControlTimeout, [&](Deadline deadline) {
      return MakeCall(*endpoint, std::nullopt, call, TimeLeft(deadline)).status();
    });
    return !status.ok() && daemon->HasEnded() ? absl::OkStatus() : status;
  });
}

npulink_error* npulink_private_look_up(npulink_endpoint* endpoint, npulink_target target,
                                       npulink_text name, int64_t timeout_ms,
                                       npulink_private_sink sink, void* texts) {
  return Serve({}, [&] {
    v1::Call call;
    SetLabel(*call.mutable_look_up(), name);
    ASSIGN_OR_RETURN(const std::string value,
                     MakeCall(*endpoint, TargetOf(target), call, milliseconds(timeout_ms)));
    sink(texts, detail::Text(value));
    return absl::OkStatus();
  });
}

npulink_error* npulink_private_consume(npulink_endpoint* endpoint, npulink_target target,
                                       npulink_text name, npulink_text value, int64_t timeout_ms) {
  return Serve({}, [&] {
    v1::Call call;
    SetLabel(*call.mutable_consume(), name, value);
    return MakeCall(*endpoint, TargetOf(target), call, milliseconds(timeout_ms)).status();
  });
}

}  // extern "C"

}  // namespace npulink::internal
