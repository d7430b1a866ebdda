#include "absl/strings/str_cat.h"
#include "client/core/attachment.h"
#include "client/core/fork_guard.h"
#include "npulink/session.h"
#include "npulink/v1/operator.pb.h"
#include "proto/ipc/status_macros.h"

namespace npulink {

absl::StatusOr<uint64_t> Session::FreeBytes(int device) const {
  RETURN_IF_ERROR(internal::CheckNotForked());
  ASSIGN_OR_RETURN(device, attachment_->connection().devices().NodeId(device));
  v1::GetStatusResponse status;
  ASSIGN_OR_RETURN(const auto line, attachment_->connection().AwaitLine(internal::Clock::now() +
                                                                        internal::kControlTimeout));
  RETURN_IF_ERROR(line->control().Call(v1::GetStatusRequest(), status));
  for (const v1::DeviceInfo& known : status.node().devices()) {
    if (known.id() == device) return known.free_bytes();
  }
  return absl::InvalidArgumentError(absl::StrCat("there is no device ", device));
}

}  // namespace npulink
