#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/config/report.h"
#include "client/cli/doctor/checks.h"
#include "client/cli/output/text.h"
#include "config/reader.h"
#include "config/report.h"
#include "config/resolver.h"

namespace npulink::cli {
namespace {

using absl::StrCat;

bool IsNear(uint64_t used, uint64_t limit) { return used >= limit - limit / 10; }

std::string SeeConfigCheck(const std::string& path) {
  return StrCat("Mend what `npulink config check ", path, "` shows.");
}

void CheckDescriptors(const v1::InspectResponse& facts, Findings& findings) {
  const std::string use = StrCat(facts.descriptors(), " of ", facts.descriptor_limit(), " in use");
  if (!IsNear(facts.descriptors(), facts.descriptor_limit())) {
    return findings.Pass("descriptors", use);
  }
  findings.Warn("descriptors", StrCat(use, ", and each client process takes six"),
                "Raise LimitNOFILE in the daemon's unit, or `ulimit -Hn` before starting it.");
}

void CheckLockedMemory(const v1::InspectResponse& facts, Findings& findings) {
  if (!facts.wants_roce()) return findings.Pass("memlock", "not needed without RoCE");
  const std::string pinned = StrCat(Bytes(facts.locked_bytes()), " pinned");
  if (!facts.locking_limited()) return findings.Pass("memlock", StrCat(pinned, ", no limit"));
  const std::string use = StrCat(pinned, ", limit ", Bytes(facts.locked_limit()));
  // Less holds no real cache.
  constexpr uint64_t kAmple = 1'000'000'000;
  if (facts.locked_limit() >= kAmple && !IsNear(facts.locked_bytes(), facts.locked_limit())) {
    return findings.Pass("memlock", use);
  }
  findings.Warn("memlock", StrCat(use, "; RoCE must pin the memory that it moves"),
                "Set LimitMEMLOCK=infinity in the daemon's unit, or run `ulimit -l unlimited` "
                "before starting it.");
}

void CheckDeviceMemory(const v1::NodeInfo& node, Findings& findings) {
  std::vector<std::string> full;
  uint64_t least_free = UINT64_MAX;
  for (const v1::DeviceInfo& device : node.devices()) {
    least_free = std::min(least_free, device.free_bytes());
    if (!IsNear(device.used_bytes(), device.used_bytes() + device.free_bytes())) continue;
    full.push_back(StrCat("device ", device.id(), " has ", Bytes(device.free_bytes()), " of ",
                          Bytes(device.total_bytes()), " free"));
  }
  if (!full.empty()) {
    return findings.Warn("memory", absl::StrJoin(full, "; "),
                         "`npulink status` shows who holds it. The card type's `memory` in the "
                         "cluster description sets the limit.");
  }
  findings.Pass("memory", node.devices().empty()
                              ? "no devices"
                              : StrCat(Counted(node.devices_size(), "device"), ", each with ",
                                       Bytes(least_free), " or more free"));
}

void CheckQuotas(const v1::GetStatusResponse& status, Findings& findings) {
  std::vector<std::string> near;
  for (const v1::QuotaInfo& quota : status.quotas()) {
    if (quota.unlimited() || quota.used() == 0 || !IsNear(quota.used(), quota.limit())) continue;
    near.push_back(StrCat("tenant ", quota.tenant(), " holds ", quota.used(), " of ", quota.limit(),
                          " ", quota.name()));
  }
  if (near.empty()) return;
  findings.Warn("quotas", absl::StrJoin(near, "; "),
                "Raise the quota in the settings file, then run `systemctl reload npulinkd`.");
}

struct Start {
  std::string config{absl::NullSafeStringView(secure_getenv("RESOURCE_CONFIG_PATH"))};
  std::optional<int> node_id;
};

// The rest of the settings is for `npulinkd --check` to judge.
Start StartWith(const std::string& settings, Findings& findings) {
  Start start;
  if (std::error_code unknown; !std::filesystem::is_regular_file(settings, unknown)) return start;
  const std::optional<std::string> bytes = config::LoadBytes(settings).value;
  const std::string text = bytes.value_or("");
  config::Report report(text, settings);
  const std::optional<config::JsonTree> tree = config::JsonTree::Parse(report);
  if (!tree || !tree->root().is_object()) {
    findings.Warn("config", StrCat(settings, bytes ? " is no JSON object" : " cannot be read"),
                  StrCat("Run `sudo npulinkd --check --settings ", settings, "`."));
    return start;
  }
  for (const config::JsonValue& value : tree->root()) {
    if (value.key().text() == "config" && value.is_string()) {
      start.config = std::filesystem::path(settings).parent_path() / std::string(value.text());
    } else if (int id = 0; value.key().text() == "node_id" && absl::SimpleAtoi(value.text(), &id)) {
      start.node_id = id;
    }
  }
  return start;
}

}  // namespace

void CheckUnloadedConfig(const std::string& settings, Findings& findings) {
  const auto [path, node_id] = StartWith(settings, findings);
  if (path.empty()) {
    return findings.Pass("config", "none is named, so a daemon would be one node on no network");
  }
  // Reading a pipe might never end.
  if (std::error_code unknown; std::filesystem::is_other(path, unknown)) {
    return findings.Warn("config", StrCat(path, " is no ordinary file, and was not read"),
                         "Name an ordinary file.");
  }
  config::Reading<config::Description> reading = config::LoadDescription(path);
  if (!reading.value) {
    const auto error = std::ranges::find(reading.diagnostics, config::Diagnostic::Severity::kError,
                                         &config::Diagnostic::severity);
    return findings.Fail("config", StrCat("no daemon can start with ", error->ToString()),
                         SeeConfigCheck(path));
  }
  for (const config::Diagnostic& failure : config::Resolver().Resolve(*reading.value, path)) {
    findings.Warn("config", failure.ToString(), "Correct the name, or try `getent hosts NAME`.");
  }
  if (const auto local = reading.value->ChooseLocalNode(node_id); !local.ok()) {
    findings.Warn("config", StrCat(path, ": ", local.status().message()),
                  "Set `node_id` in the settings file, or give --node-id.");
  } else if (reading.diagnostics.empty()) {
    findings.Pass("config", StrCat(path, ", ", Counted(reading.value->nodes.size(), "node")));
  }
  if (reading.diagnostics.empty()) return;
  findings.Warn("config", StrCat(path, " has ", Counted(reading.diagnostics.size(), "warning")),
                SeeConfigCheck(path));
}

void CheckLoadedConfig(const v1::InspectResponse& facts, Findings& findings) {
  const std::string& path = facts.config();
  if (!facts.config_unreadable().empty()) {
    findings.Warn("config", StrCat(path, ": ", facts.config_unreadable()),
                  "Put it back where the daemon's user can read it, or the next start will fail.");
  } else if (facts.config_changed()) {
    findings.Warn("config", StrCat(path, " has changed since the daemon loaded it"),
                  "Run `npulink config check` on it, then `systemctl reload npulinkd` or send "
                  "SIGHUP. The log says if it was refused.");
  } else if (facts.config_warnings() > 0) {
    findings.Warn("config",
                  StrCat(path, " has ", Counted(facts.config_warnings(), "warning"), ", first at ",
                         facts.first_config_warning()),
                  SeeConfigCheck(path));
  } else {
    findings.Pass("config",
                  StrCat(path.empty() ? "built in" : path, ", ", Counted(facts.nodes(), "node")));
  }
}

void CheckLimits(const v1::InspectResponse& facts, const v1::GetStatusResponse& status,
                 Findings& findings) {
  CheckDescriptors(facts, findings);
  CheckLockedMemory(facts, findings);
  CheckDeviceMemory(status.node(), findings);
  CheckQuotas(status, findings);
}

void CheckRdma(const v1::InspectResponse& facts, Findings& findings) {
  if (!facts.wants_roce()) return;
  std::vector<std::string> ports;
  bool any_active = false;
  for (const auto& port : facts.rdma_ports()) {
    ports.push_back(StrCat(port.name(), " ", port.state()));
    any_active |= port.state() == "ACTIVE";
  }
  const bool works = !facts.roce_addresses().empty() && (ports.empty() || any_active);
  const std::string of_ports = ports.empty() ? "" : StrCat("; ports: ", absl::StrJoin(ports, ", "));
  const std::string usable = StrCat("RoCE works at ", absl::StrJoin(facts.roce_addresses(), ", "));
  if (works && facts.roce_failures().empty()) return findings.Pass("rdma", usable + of_ports);

  const std::string cause =
      facts.roce_failures().empty() ? "no port is active" : facts.roce_failures(0);
  if (works) {
    return findings.Warn(
        "rdma",
        StrCat(usable, ", but not at ", facts.roce_failures_size(), " more: ", cause, of_ports),
        "Compare `rdma link` and `ip address` with the cards' addresses in the "
        "cluster description.");
  }
  findings.Add(facts.strict_roce() ? Findings::Result::kFailed : Findings::Result::kWarning, "rdma",
               StrCat("RoCE cannot be used, so links to other nodes ",
                      facts.strict_roce() ? "fail: " : "get TCP: ", cause, of_ports),
               "`rdma link` must show an active port with this node's address. To do without, set "
               "`protocol` to TCP in the cluster description.");
}

void CheckPath(const v1::InspectResponse& facts, const v1::NodeInfo& node, Findings& findings) {
  if (facts.rail_transport().empty()) return;
  const bool has_cards = node.driver() != "host";
  const v1::InspectResponse::CardLane& lane = facts.card_lane();
  const std::string path =
      StrCat(has_cards ? "card memory is staged through the host, and goes" : "bytes go",
             " to other nodes over ", facts.rail_transport(), " from ",
             absl::StrJoin(facts.rail_addresses(), ", "),
             lane.open() ? ", where the card lane cannot take it" : "");
  if (!facts.missing_host_nics().empty()) {
    findings.Warn(
        "path",
        StrCat(path, "; this host lacks the NIC ", absl::StrJoin(facts.missing_host_nics(), ", ")),
        "Compare `ip address` with the node's `host_nic_list` in the cluster description.");
  } else if (has_cards && facts.only_own_address()) {
    findings.Warn("path", StrCat(path, "; that is the node's own address, which may be a slow NIC"),
                  "List the host's fast NICs in the node's `host_nic_list`.");
  } else {
    findings.Pass("path", path);
  }
  if (!facts.has_card_lane()) return;
  const std::string read = StrCat(Bytes(lane.bytes()), " read over the cards' own ports");
  if (lane.open() && lane.fallbacks() == 0) return findings.Pass("card lane", read);
  findings.Warn("card lane",
                lane.open() ? StrCat(read, ", but ", Counted(lane.fallbacks(), "transfer"),
                                     " fell back, last ", lane.failure())
                            : StrCat("it is not in use: ", lane.failure()),
                "Run `npulink doctor --hardware` on both nodes.");
}

void CheckTls(const v1::NodeInfo& node, Findings& findings) {
  if (!node.tls() && node.address().empty()) return findings.Pass("tls", "not needed: no network");
  if (!node.tls()) {
    const std::string key = StrCat("cluster key ", absl::StrJoin(node.cluster_key_ids(), ", "),
                                   " in ", node.cluster_key_file());
    if (node.cluster_key_ids_size() == 1) return findings.Pass("tls", key);
    return findings.Warn("tls", "a change of keys is under way: " + key,
                         "Once every node has the new key first, remove the old one from each "
                         "file, and reload.");
  }
  constexpr std::chrono::days kRenewWithin{30};
  const auto left = std::chrono::sys_seconds(std::chrono::seconds(node.certificate_expiry())) -
                    std::chrono::system_clock::now();
  const std::string renew = "Replace the files in --tls-dir, then run `systemctl reload npulinkd`.";
  if (left.count() <= 0) {
    return findings.Fail("tls", "a certificate has expired, so no other daemon can be met", renew);
  }
  const std::string expiry =
      StrCat("a certificate expires within ",
             Counted(std::chrono::ceil<std::chrono::days>(left).count(), "day"));
  left < kRenewWithin ? findings.Warn("tls", expiry, renew) : findings.Pass("tls", expiry);
}

void CheckDraining(const v1::DrainInfo& drain, Findings& findings) {
  if (drain.stage() == v1::DrainInfo::SERVING) return findings.Pass("drain", "not draining");
  findings.Warn("drain", StrCat("draining for ", drain.seconds(), " s, so new links are refused"),
                "To serve again, run `npulink drain --undo`.");
}

void CheckEtcd(const v1::DiscoveryInfo& etcd, Findings& findings) {
  if (etcd.state() == v1::DiscoveryInfo::OFF) return;
  if (etcd.state() == v1::DiscoveryInfo::REFUSED) {
    return findings.Fail("etcd", StrCat("this node is not published: ", etcd.reason()),
                         "Give each node a `node_id` of its own.");
  }
  if (etcd.state() != v1::DiscoveryInfo::JOINED) {
    return findings.Fail(
        "etcd",
        StrCat("no answer from ", etcd.member(), etcd.reason().empty() ? "" : ": ", etcd.reason()),
        "Bring etcd back. Links live on meanwhile, but new nodes and endpoints are not found.");
  }
  if (etcd.skipped().empty())
    return findings.Pass("etcd", StrCat(etcd.member(), ", ", Counted(etcd.nodes_size(), "node")));
  findings.Warn("etcd",
                StrCat(Counted(etcd.skipped_size(), "record"), " skipped, first ",
                       etcd.skipped(0).key(), ": ", etcd.skipped(0).reason()),
                "Correct or delete the records that `npulink status` lists.");
}

void CheckReload(const v1::GetStatusResponse& status, Findings& findings) {
  if (status.reload_failure().empty()) return;
  findings.Warn("reload", status.reload_failure(),
                "Mend the file that the log names, and reload again.");
}

}  // namespace npulink::cli
