#ifndef NPULINK_CLIENT_CLI_HARNESS_VENDOR_STATUS_H_
#define NPULINK_CLIENT_CLI_HARNESS_VENDOR_STATUS_H_

#include <cstdint>

#include "absl/status/status.h"
#include "acl/acl.h"

namespace npulink::harness {

// For the code that an ACL or LLM-DataDist call of this thread has just returned.
inline absl::Status FromVendor(int64_t code) {
  if (code == 0) return absl::OkStatus();
  const char* const cause = aclGetRecentErrMsg();
  return absl::UnknownError(cause != nullptr ? cause : "a call failed and gave no cause");
}

}  // namespace npulink::harness

#endif  // NPULINK_CLIENT_CLI_HARNESS_VENDOR_STATUS_H_
