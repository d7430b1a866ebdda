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

const char* ModeOf(const v1::StreamInfo& stream) {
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
    PrintJson([&](JsonWriter& json) {
      json.StartArray();
      for (const v1::StreamInfo& stream : list.streams()) WriteMessage(stream, json);
      json.EndArray();
    });
  } else if (list.streams().empty()) {
    std::cout << "No streams.\n";
  } else {
    std::cout << StreamTable(list);
  }
  return absl::OkStatus();
}

const Registration kStreams({
    .name = "streams",
    .summary = "List streams with their modes, depths and failed tasks",
    .parameters = {SocketOption(), JsonFlag()},
    .run = Streams,
});

}  // namespace
}  // namespace npulink::cli
