// The checks of `npulink doctor`. Only those that take or give a Control ask the daemon.

#ifndef NPULINK_CLIENT_CLI_DOCTOR_CHECKS_H_
#define NPULINK_CLIENT_CLI_DOCTOR_CHECKS_H_

#include <sys/types.h>
#include <chrono>
#include <memory>
#include <string>

#include "client/cli/doctor/findings.h"
#include "client/core/control/control.h"
#include "npulink/v1/operator.pb.h"

namespace npulink::cli {

// Checks both sockets, and fills `status`. Null if no daemon answers in time. If none listens, it
// checks the cluster description that one would load with the settings file, which may be absent.
absl::StatusOr<std::unique_ptr<internal::Control>> CheckSockets(const std::string& socket,
                                                                const std::string& settings,
                                                                std::chrono::seconds patience,
                                                                v1::GetStatusResponse& status,
                                                                Findings& findings);

void CheckUnloadedConfig(const std::string& settings, Findings& findings);
void CheckLoadedConfig(const v1::InspectResponse& facts, Findings& findings);
void CheckLimits(const v1::InspectResponse& facts, const v1::GetStatusResponse& status,
                 Findings& findings);
void CheckRdma(const v1::InspectResponse& facts, Findings& findings);
void CheckPath(const v1::InspectResponse& facts, const v1::NodeInfo& node, Findings& findings);
void CheckTls(const v1::NodeInfo& node, Findings& findings);
void CheckDraining(const v1::DrainInfo& drain, Findings& findings);
void CheckEtcd(const v1::DiscoveryInfo& etcd, Findings& findings);
void CheckReload(const v1::GetStatusResponse& status, Findings& findings);

// This checks what applications are doing: their peers, links, transfers and hand-overs.
absl::Status CheckWork(const internal::Control& control, std::chrono::seconds patience,
                       const v1::GetStatusResponse& status, Findings& findings);
// This is false too if the process is not visible.
bool IsStopped(pid_t process);

void CheckProbe(const char* check, const v1::ProbeResponse& probe, Findings& findings);
// Of the peers that the daemon is in touch with.
void CheckRails(const v1::GetStatusResponse& status, Findings& findings);
void CheckVersions(const v1::GetStatusResponse& status, Findings& findings);

}  // namespace npulink::cli

#endif  // NPULINK_CLIENT_CLI_DOCTOR_CHECKS_H_
