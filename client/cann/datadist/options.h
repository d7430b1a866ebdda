// Reads the options and addresses of the C++ API. Every refusal here is kInvalidArgument.

#ifndef NPULINK_CLIENT_CANN_DATADIST_OPTIONS_H_
#define NPULINK_CLIENT_CANN_DATADIST_OPTIONS_H_

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "client/cann/datadist/engine.h"
#include "llm_datadist/llm_datadist.h"

namespace npulink::datadist {

using Options = std::map<ge::AscendString, ge::AscendString>;

// Ignores unknown keys.
absl::StatusOr<Settings> ParseSettings(uint64_t cluster_id, const Options& options);

// The endpoint name that the options ask for, or an empty one.
absl::StatusOr<std::string> ParseListenName(const Options& options);

// The endpoint name of an address.
absl::StatusOr<std::string> NameOf(const llm_datadist::IpInfo& address);

}  // namespace npulink::datadist

#endif  // NPULINK_CLIENT_CANN_DATADIST_OPTIONS_H_
