// Host names, which are looked up once, where an address is written. All else uses numeric ones.

#ifndef NPULINK_PROTO_BASE_HOST_NAMES_H_
#define NPULINK_PROTO_BASE_HOST_NAMES_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace npulink::base {

// This is false for numeric addresses, and for placeholders such as xx.xx.xx.xx or host_ip.
bool IsHostName(absl::string_view text);

// Gives a numeric address, or any text that is no host name as it is. Every node chooses the same
// of several: the lowest, with IPv4 first and loopback last. It may block for as long as the
// system's resolver does. The error is kUnavailable if that gave no answer.
absl::StatusOr<std::string> ResolveHost(absl::string_view text);
// The same for `host:port`.
absl::StatusOr<std::string> ResolveHostPort(absl::string_view text);

}  // namespace npulink::base

#endif  // NPULINK_PROTO_BASE_HOST_NAMES_H_
