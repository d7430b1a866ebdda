// The text of this thread's last failure in any vendor-compatible library. Takes no lock, so it
// also works in a forked child.

#ifndef NPULINK_CLIENT_CANN_COMMON_LAST_ERROR_H_
#define NPULINK_CLIENT_CANN_COMMON_LAST_ERROR_H_

#include "absl/strings/string_view.h"

namespace npulink::cann {

// Replaces the pending text with "`call`: `cause`", cut to 2,047 bytes.
void SetLastError(absl::string_view call, absl::string_view cause);

// Returns the pending text and clears it, or null if there is none. The text is valid until this
// thread calls again.
const char* TakeLastError();

// This thread's last code from the ACL runtime, or 0.
int& LastRuntimeCode();

}  // namespace npulink::cann

#endif  // NPULINK_CLIENT_CANN_COMMON_LAST_ERROR_H_
