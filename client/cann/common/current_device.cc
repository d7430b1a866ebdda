#include "client/cann/common/current_device.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cann/common/runtime.h"
#include "client/core/api/private.h"
#include "npulink/session.h"
#include "proto/base/status_macros.h"

namespace npulink::cann {

absl::Status CheckDevice(int device) {
  ASSIGN_OR_RETURN(const Session session, Session::Default());
  for (const DeviceInfo& known : session.devices()) {
    if (known.id == device) return absl::OkStatus();
  }
  const auto append_id = [](std::string* out, const DeviceInfo& known) {
    absl::StrAppend(out, known.id);
  };
  return absl::InvalidArgumentError(
      absl::StrCat("there is no device ", device, "; this node has devices ",
                   absl::StrJoin(session.devices(), ", ", append_id)));
}

absl::Status SelectDevice(int device) {
  RETURN_IF_ERROR(CheckDevice(device));
  RETURN_IF_ERROR(extension::SelectRuntimeDevice(*Session::Default(), device));
  Runtime::Get().contexts.Select(device);
  return absl::OkStatus();
}

absl::StatusOr<int> CurrentDevice() {
  if (const absl::StatusOr<Session> session = Session::Default(); session.ok()) {
    if (const std::optional<int> device = extension::RuntimeDevice(*session)) return *device;
  }
  ASSIGN_OR_RETURN(const auto record, Runtime::Get().contexts.Current());
  return record->device();
}

}  // namespace npulink::cann
