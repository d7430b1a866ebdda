// The route from each device to each other.

#ifndef NPULINK_CLIENT_CLI_CONFIG_MATRIX_H_
#define NPULINK_CLIENT_CLI_CONFIG_MATRIX_H_

#include "client/cli/config/overview.h"

namespace npulink::cli {

// Two nodes stand for each group of alike nodes.
void PrintMatrix(const Overview& overview);
void PrintMatrixJson(const Overview& overview);

}  // namespace npulink::cli

#endif  // NPULINK_CLIENT_CLI_CONFIG_MATRIX_H_
