#include <iostream>
#include <string>

#include "absl/strings/str_cat.h"
#include "client/cli/command.h"
#include "client/cli/output/json.h"
#include "client/cli/output/text.h"
#include "client/core/control/control.h"
#include "npulink/v1/stream.pb.h"
#include "proto/base/status_macros.h"

namespace npulink::cli {
namespace {

template <typename Modes>
const char* ModeOf(const Modes& stream) {
  if (stream.mode() == v1::STOP_ON_FAILURE) return "stop";
  return stream.effective_mode() == v1::STOP_ON_FAILURE ? "stop (context)" : "continue";
}

std::string FailureOf(const v1::StreamInfo& stream) {
  if (!stream.has_failed_task()) return "";
  const v1::FailedTask& task = stream.failed_task();
  if (task.stream() != stream.stream()) return absl::StrCat("stopped by stream ", task.stream());
  return absl::StrCat(stream.stopped() ? "stopped: " : "", "task ", task.task(), " (", task.kind(),
                      ") failed: ", task.cause().message());
}

Table StreamTable(const v1::ListStreamsResponse& list) {
  using absl::StrCat;
  Table table({"SESSION", "PROGRAM", "STREAM", "CONTEXT", "DEVICE", "PRIORITY", "MODE", "DEPTH"});
  for (const v1::StreamInfo& stream : list.streams()) {
    table.Add({StrCat(stream.session_id()), stream.program(), StrCat(stream.stream()),
               StrCat(stream.context()), StrCat(stream.device()), StrCat(stream.priority()),
               ModeOf(stream), StrCat(stream.depth())},
              FailureOf(stream));
  }
  return table;
}

absl::Status Streams(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const auto control, internal::Control::Connect(arguments.Text("--socket")));
  v1::ListStreamsResponse list;
  RETURN_IF_ERROR(control->Call(v1::ListStreamsRequest(), list));
  if (arguments.Flag("--json")) {
    PrintJsonArray(list.streams());
  } else if (list.streams().empty()) {
    std::cout << "No streams.\n";
  } else {
    std::cout << StreamTable(list);
  }
  return absl::OkStatus();
}

absl::Status StreamMode(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const uint32_t session, arguments.Number("SESSION", 1, UINT32_MAX));
  ASSIGN_OR_RETURN(const uint32_t stream, arguments.Number("STREAM", 1, UINT32_MAX));
  ASSIGN_OR_RETURN(const auto control, internal::Control::Connect(arguments.Text("--socket")));
  if (arguments.Flag("MODE")) {
    ASSIGN_OR_RETURN(
        const v1::FailureMode mode,
        arguments.Choice<v1::FailureMode>(
            "MODE", {{"stop", v1::STOP_ON_FAILURE}, {"continue", v1::CONTINUE_ON_FAILURE}}));
    v1::SetFailureModeRequest request;
    request.set_session_id(session);
    request.set_stream(stream);
    request.set_mode(mode);
    v1::SetFailureModeResponse response;
    RETURN_IF_ERROR(control->Call(request, response));
  }
  v1::GetFailureModeRequest request;
  request.set_session_id(session);
  request.set_stream(stream);
  v1::GetFailureModeResponse modes;
  RETURN_IF_ERROR(control->Call(request, modes));
  if (arguments.Flag("--json")) {
    PrintJson([&](JsonWriter& json) { WriteMessage(modes, json); });
  } else {
    std::cout << ModeOf(modes) << '\n';
  }
  return absl::OkStatus();
}

const Registration kStreamMode({
    .name = "stream-mode",
    .summary = "Show or set what follows a stream's failed task",
    .parameters = {{"SESSION", "", "The session's id, from `npulink streams`"},
                   {"STREAM", "", "The stream's id"},
                   {"[MODE]", "", "Set it, which works once: stop or continue"},
                   SocketOption(),
                   JsonFlag()},
    .run = StreamMode,
});

const Registration kStreams({
    .name = "streams",
    .summary = "List streams with their modes, depths and failed tasks",
    .parameters = {SocketOption(), JsonFlag()},
    .run = Streams,
});

}  // namespace
}  // namespace npulink::cli
