#include <algorithm>
#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include <unistd.h>
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "client/cli/command.h"
#include "client/cli/config/report.h"
#include "client/cli/doctor/checks.h"
#include "config/address.h"
#include "proto/base/host_names.h"
#include "proto/base/status_macros.h"
#include "proto/ipc/descriptors.h"

namespace npulink::cli {
namespace {

// For a call that waits for nobody else; and what a probe's own verdict may take to arrive.
constexpr std::chrono::seconds kAnswerPatience{5};

// The daemon takes only numbers.
absl::StatusOr<std::string> ResolvePeerName(const std::string& given) {
  ASSIGN_OR_RETURN(const std::string name, absl::StrContains(given, ':')
                                               ? base::ResolveHostPort(given)
                                               : base::ResolveHost(given));
  int id = 0;
  if (name.empty() || (absl::SimpleAtoi(name, &id) && id >= 0) || config::IpAddress::Parse(name) ||
      config::HostPort::Parse(name).ok())
    return name;
  return absl::InvalidArgumentError(
      absl::StrCat("--peer must be a node id, a host name or an IP address, not '", name, "'"));
}

// Asks a daemon that has answered once. An error is that of one of the calls.
absl::Status Examine(const internal::Control& control, v1::GetStatusResponse status,
                     const std::string& peer, std::chrono::seconds timeout,
                     std::vector<v1::ProbeResponse>& probes, Findings& findings) {
  const std::chrono::seconds patience = std::min(timeout, kAnswerPatience);
  v1::InspectResponse facts;
  RETURN_IF_ERROR(control.Call(v1::InspectRequest(), facts, patience));
  CheckLoadedConfig(facts, findings);
  CheckReload(status, findings);
  CheckLimits(facts, status, findings);
  CheckRdma(facts, findings);
  CheckPath(facts, status.node(), findings);
  CheckTls(status.node(), findings);
  CheckDraining(status.drain(), findings);
  CheckEtcd(status.discovery(), findings);

  const auto try_transfers = [&](const char* check, const std::string& name) {
    v1::ProbeRequest request;
    request.set_peer(name);
    request.set_timeout_ms(timeout / std::chrono::milliseconds(1));
    v1::ProbeResponse probe;
    RETURN_IF_ERROR(control.Call(request, probe, timeout + patience));
    if (!name.empty() && probe.local()) {
      findings.Warn(check, absl::StrCat(name, " stands for this node, so no other was tried"),
                    "Name another node of the cluster description.");
    } else {
      CheckProbe(check, probe, findings);
    }
    probes.push_back(std::move(probe));
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(try_transfers("transfer", ""));
  if (!peer.empty()) RETURN_IF_ERROR(try_transfers("peer", peer));
  // The daemons may have met only now.
  RETURN_IF_ERROR(control.Call(v1::GetStatusRequest(), status, patience));
  RETURN_IF_ERROR(CheckWork(control, patience, status, findings));
  CheckRails(status, findings);
  CheckVersions(status, findings);
  return absl::OkStatus();
}

// That is a program of its own, since this one has npulink's ACL library loaded.
absl::Status RunHardwareCheck(const Arguments& arguments) {
  std::error_code unknown;
  const std::string program = std::filesystem::read_symlink("/proc/self/exe", unknown)
                                  .replace_filename("npulink-hardware-check");
  execl(program.c_str(), program.c_str(), arguments.Flag("--json") ? "json" : "text",
        arguments.Text("--hccn").c_str(), nullptr);
  return absl::ErrnoToStatus(errno, "cannot run " + program);
}

absl::Status Doctor(const Arguments& arguments) {
  if (arguments.Flag("--hardware")) return RunHardwareCheck(arguments);
  ASSIGN_OR_RETURN(const std::string peer, ResolvePeerName(arguments.Text("--peer")));
  ASSIGN_OR_RETURN(const uint64_t seconds, arguments.Number("--timeout", 1, 30));
  const std::chrono::seconds timeout(seconds);

  Findings findings(/*shown=*/!arguments.Flag("--json"));
  std::vector<v1::ProbeResponse> probes;
  v1::GetStatusResponse status;
  ASSIGN_OR_RETURN(
      const auto control,
      CheckSockets(ipc::ControlSocketPath(arguments.Text("--socket")), arguments.Text("--settings"),
                   std::min(timeout, kAnswerPatience), status, findings));
  absl::Status cut;
  if (control != nullptr) cut = Examine(*control, status, peer, timeout, probes, findings);
  if (!cut.ok()) {
    if (absl::IsInvalidArgument(cut)) return cut;
    findings.Fail("daemon", std::string(cut.message()),
                  "Read its log with `journalctl -u npulinkd`. After an upgrade, restart it.");
    CheckVersions(status, findings);
  }

  const size_t failures = findings.Count(Findings::Result::kFailed);
  const size_t warnings = findings.Count(Findings::Result::kWarning);
  if (arguments.Flag("--json")) {
    PrintJson([&](JsonWriter& json) {
      json.StartObject();
      json.Key("ok");
      json.Bool(failures == 0);
      json.Key("findings");
      findings.Write(json);
      json.Key("probes");
      json.StartArray();
      for (const v1::ProbeResponse& probe : probes) WriteMessage(probe, json);
      json.EndArray();
      json.EndObject();
    });
  } else if (failures > 0) {
    std::cout << '\n';
  } else {
    std::cout << (warnings == 0 ? "\nAll is well.\n"
                                : "\nNothing failed; " + Counted(warnings, "warning") + ".\n");
  }
  if (failures == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(Counted(failures, "check"), " failed"));
}

const Registration kDoctor({
    .name = "doctor",
    .summary = "Check this node, and say how to fix what is wrong",
    .parameters = {{"--peer", "NODE", "Also try a transfer with this node id or host"},
                   {"--hardware", "", "Try this machine's Ascend cards, in place of the daemon"},
                   {"--hccn", "FILE", "With that, the cards' addresses", "/etc/hccn.conf"},
                   {"--timeout", "S", "The most seconds for each transfer, up to 30", "15"},
                   {"--settings", "FILE", "With no daemon, the settings that it would start with",
                    "/etc/npulink/settings.json"},
                   SocketOption(),
                   JsonFlag()},
    .run = Doctor,
});

}  // namespace
}  // namespace npulink::cli
