#include "daemon/admin/inspection.h"

#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "config/reader.h"
#include "daemon/peer/lane_plan.h"
#include "daemon/transfer/checksums.h"
#include "proto/base/locked_memory.h"
#include "proto/base/text.h"

namespace npulink::daemon {
namespace {

namespace fs = std::filesystem;

// The result is empty if it cannot be read.
std::vector<fs::path> EntriesOf(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator next(folder, error); !error && next != fs::directory_iterator();
       next.increment(error)) {
    entries.push_back(next->path());
  }
  std::ranges::sort(entries);
  return entries;
}

uint64_t PinnedBytes() {
  std::ifstream status("/proc/self/status");
  uint64_t kib = 0;
  for (std::string word; status >> word;) {
    if (word == "VmPin:") status >> kib;
  }
  return kib << 10;
}

void InspectDescription(const Topology::Source& source, v1::InspectResponse& report) {
  std::error_code error;
  // Reading a pipe again would block, or take another's bytes.
  if (source.path.empty() || fs::is_other(source.path, error)) return;
  const config::Reading<std::string> bytes = config::LoadBytes(source.path);
  if (bytes.value) return report.set_config_changed(Digest(*bytes.value, 0) != source.digest);
  report.set_config_unreadable(bytes.diagnostics.front().cause);
}

void InspectRdmaPorts(v1::InspectResponse& report) {
  for (const fs::path& device : EntriesOf("/sys/class/infiniband")) {
    for (const fs::path& port : EntriesOf(device / "ports")) {
      // Such as "4: ACTIVE".
      std::string number;
      std::string state;
      std::ifstream(port / "state") >> number >> state;
      v1::InspectResponse::RdmaPort& entry = *report.add_rdma_ports();
      entry.set_name(
          base::Printable(absl::StrCat(device.filename().c_str(), "/", port.filename().c_str())));
      entry.set_state(state);
    }
  }
}

// The plan is the one for a peer that is this node's twin.
void InspectRails(const Topology& topology, ThreadedDataPlane& data_plane,
                  v1::InspectResponse& report) {
  if (report.nodes() < 2 || !topology.listen_address()) return;
  const config::Node& local = topology.local();
  const config::IpAddress& own = topology.listen_address()->ip;
  const v1::Addresses usable = UsableAddresses(topology, &local, data_plane);
  const v1::LanePlan plan = PlanLanes(topology, &local, usable, usable, own).front();
  report.set_rail_transport(plan.transport());
  for (const v1::LanePlan::Rail& rail : plan.rails()) report.add_rail_addresses(rail.callee_ip());
  for (const config::Address& nic : local.host_nics) {
    const std::string name = nic.ip ? nic.ip->ToString() : base::Printable(nic.text);
    if (std::ranges::count(usable.tcp(), name) == 0) report.add_missing_host_nics(name);
  }
  report.set_only_own_address(local.host_nics.empty() && plan.rails_size() == 1 &&
                              plan.rails(0).callee_ip() == own.ToString());
}

}  // namespace

void InspectTopology(const Topology& topology, ThreadedDataPlane& data_plane,
                     v1::InspectResponse& report) {
  const config::Node& local = topology.local();
  const std::vector<config::Node>& nodes = topology.description().nodes;
  report.set_config(base::Printable(topology.source().path));
  report.set_config_warnings(topology.source().warnings);
  report.set_first_config_warning(topology.source().first_warning);
  report.set_nodes(nodes.size());
  report.set_wants_roce(std::ranges::any_of(nodes, [&](const config::Node& node) {
    return &node != &local && topology.PrefersRoce(node);
  }));
  InspectRails(topology, data_plane, report);
  if (!report.wants_roce()) return;

  std::set<config::IpAddress> addresses;
  for (const config::Address& nic : local.host_nics) {
    if (nic.ip) addresses.insert(*nic.ip);
  }
  for (const config::Item& item : local.items) {
    if (item.address.ip && local.host_nics.empty()) addresses.insert(*item.address.ip);
  }

  const auto try_at = [&](const config::IpAddress& ip) {
    absl::Status usable = data_plane.Prepare("roce", ip.ToString());
    if (usable.ok()) report.add_roce_addresses(ip.ToString());
    return usable;
  };
  // The node's own address serves only if no other does.
  const bool has_cards = !addresses.empty();
  if (!has_cards && local.address.ip) addresses.insert(*local.address.ip);
  for (const config::IpAddress& ip : addresses) {
    const absl::Status usable = try_at(ip);
    if (!usable.ok()) report.add_roce_failures(std::string(usable.message()));
  }
  if (has_cards && report.roce_addresses().empty() && local.address.ip) {
    try_at(*local.address.ip).IgnoreError();
  }
}

void InspectFiles(const Topology::Source& source, v1::InspectResponse& report) {
  InspectDescription(source, report);
  if (report.wants_roce()) InspectRdmaPorts(report);
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  report.set_descriptor_limit(descriptors.rlim_cur);
  // Listing them takes one more, so it fails just when none is left.
  const size_t open = EntriesOf("/proc/self/fd").size();
  report.set_descriptors(open == 0 && errno == EMFILE ? descriptors.rlim_cur : open);
  report.set_locked_bytes(PinnedBytes());
  if (const auto limit = base::LockedMemoryLimit()) {
    report.set_locking_limited(true);
    report.set_locked_limit(*limit);
  }
}

}  // namespace npulink::daemon
