#include "client/cann/common/current_device.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cann/common/runtime.h"
#include "client/core/offered_calls.h"
#include "npulink/session.h"
#include "proto/ipc/status_macros.h"
#include "proto/ipc/vendor_acl.h"

namespace npulink::cann {
namespace {

// On real devices the application's ACL is the vendor's, and that keeps the current device.
const ipc::VendorAcl* ApplicationsAcl() {
  const absl::StatusOr<Session> session = Session::Default();
  static const std::string& addressable = *new std::string(ipc::kAddressableDevices);
  if (!session.ok() || internal::CheckOffered(*session, addressable).ok()) return nullptr;
  return ipc::VendorAcl::Get().value_or(nullptr);
}

}  // namespace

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
  if (const ipc::VendorAcl* acl = ApplicationsAcl()) RETURN_IF_ERROR(acl->set_device(device));
  Runtime::Get().contexts.Select(device);
  return absl::OkStatus();
}

absl::StatusOr<int> CurrentDevice() {
  int32_t device = 0;
  const ipc::VendorAcl* const acl = ApplicationsAcl();
  if (acl != nullptr && acl->get_device(&device).ok()) return device;
  ASSIGN_OR_RETURN(const auto record, Runtime::Get().contexts.Current());
  return record->device();
}

}  // namespace npulink::cann
