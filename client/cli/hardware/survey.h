// Tries on this machine's cards what the ascend driver assumes of them.

#ifndef NPULINK_CLIENT_CLI_HARDWARE_SURVEY_H_
#define NPULINK_CLIENT_CLI_HARDWARE_SURVEY_H_

#include <string>

#include "client/cli/doctor/findings.h"
#include "client/cli/harness/testbed.h"

namespace npulink::hardware {

// It starts daemons of its own, on loopback. `hccn` names the file with the cards' addresses.
void Survey(const harness::Programs& programs, const std::string& hccn, cli::Findings& findings);

}  // namespace npulink::hardware

#endif  // NPULINK_CLIENT_CLI_HARDWARE_SURVEY_H_
