// The process's `aclrtStream` handles, which the vendor-compatible libraries share. Any thread may
// call it.

#ifndef NPULINK_CLIENT_CANN_COMMON_STREAM_HANDLES_H_
#define NPULINK_CLIENT_CANN_COMMON_STREAM_HANDLES_H_

#include "absl/status/statusor.h"
#include "npulink/stream.h"

namespace npulink::cann {

// This thread's context, or kFailedPrecondition if it has none.
absl::StatusOr<Context> CurrentContext();

// Gives the stream a handle that ACL's calls take, except those that destroy a stream. It is never
// null and never given again. When the stream's context is destroyed or its device is reset, the
// stream is drained and the handle withdrawn.
void* PublishStream(Stream stream);

// From now on the handle gives 107017. Waits for no task. An unknown handle is fine.
void WithdrawStream(void* handle);

}  // namespace npulink::cann

#endif  // NPULINK_CLIENT_CANN_COMMON_STREAM_HANDLES_H_
