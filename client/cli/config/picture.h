// The picture of a cluster description.

#ifndef NPULINK_CLIENT_CLI_CONFIG_PICTURE_H_
#define NPULINK_CLIENT_CLI_CONFIG_PICTURE_H_

#include <string>

#include "absl/status/statusor.h"
#include "client/cli/config/overview.h"

namespace npulink::cli {

// Each node is a row of cards, with arcs for their links. The planes are bars that run between two
// rows of nodes. Alike nodes are one stack.
absl::StatusOr<std::string> DrawSvg(const Overview& overview);

}  // namespace npulink::cli

#endif  // NPULINK_CLIENT_CLI_CONFIG_PICTURE_H_
