#ifndef NPULINK_CLIENT_CORE_OFFERED_CALLS_H_
#define NPULINK_CLIENT_CORE_OFFERED_CALLS_H_

// For the vendor-compatible libraries, and no part of the public API.

#include <string>

#include "npulink/session.h"

namespace npulink::internal {

// kUnimplemented if the daemon's product lacks the call. It does not ask the daemon.
absl::Status CheckOffered(const Session& session, const std::string& vendor_call);

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_OFFERED_CALLS_H_
