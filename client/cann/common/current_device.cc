#include "client/cann/common/current_device.h"

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "npulink/session.h"
#include "proto/ipc/status_macros.h"

namespace npulink::cann {
namespace {

// Locked only after Session::Default() has succeeded, which it never does in a forked child.
struct References {
  std::mutex mutex;
  std::map<int, uint64_t> by_device;
};

References& SharedReferences() {
  static auto* const references = new References;
  return *references;
}

thread_local std::optional<int> current;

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

}  // namespace

absl::Status SelectDevice(int device) {
  RETURN_IF_ERROR(CheckDevice(device));
  References& references = SharedReferences();
  const std::lock_guard lock(references.mutex);
  ++references.by_device[device];
  current = device;
  return absl::OkStatus();
}

absl::Status ReleaseDevice(int device) {
  RETURN_IF_ERROR(CheckDevice(device));
  References& references = SharedReferences();
  const std::lock_guard lock(references.mutex);
  if (uint64_t& count = references.by_device[device]; count > 0) --count;
  return absl::OkStatus();
}

absl::StatusOr<int> CurrentDevice() {
  RETURN_IF_ERROR(Session::Default().status());
  References& references = SharedReferences();
  const std::lock_guard lock(references.mutex);
  if (current && references.by_device[*current] > 0) return *current;
  return absl::FailedPreconditionError("this thread has no current device; call aclrtSetDevice");
}

}  // namespace npulink::cann
