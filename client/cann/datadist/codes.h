// LLM-DataDist's status for each native error.

#ifndef NPULINK_CLIENT_CANN_DATADIST_CODES_H_
#define NPULINK_CLIENT_CANN_DATADIST_CODES_H_

#include "absl/status/status.h"
#include "external/ge_common/api_error_codes.h"

namespace npulink::datadist {

// The same native code means different things to different calls.
enum class Step { kOther, kOpen, kListen, kLink, kUnlink };

ge::Status VendorCode(const absl::Status& status, Step step);

}  // namespace npulink::datadist

#endif  // NPULINK_CLIENT_CANN_DATADIST_CODES_H_
