#include <iostream>

#include "client/cli/command.h"
#include "client/core/control/control.h"
#include "npulink/v1/operator.pb.h"
#include "proto/base/status_macros.h"

namespace npulink::cli {
namespace {

absl::Status PrintSettings(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const auto control, internal::Control::Connect(arguments.Text("--socket")));
  v1::GetSettingsResponse settings;
  RETURN_IF_ERROR(control->Call(v1::GetSettingsRequest(), settings));
  std::cout << settings.json();
  return absl::OkStatus();
}

const Registration kSettings({
    .name = "settings",
    .summary = "Print the daemon's settings in force, as a file",
    .parameters = {SocketOption(), AlwaysJsonFlag()},
    .run = PrintSettings,
});

}  // namespace
}  // namespace npulink::cli
