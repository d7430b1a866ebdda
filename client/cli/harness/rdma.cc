#include "client/cli/harness/rdma.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <infiniband/verbs.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "proto/base/locked_memory.h"
#include "proto/base/status_macros.h"

namespace npulink::harness {
namespace {

constexpr uint32_t kSoftRoceVendor = 0xffffff;

// An IPv6 address, or an IPv4 address mapped to one.
using Gid = std::array<uint8_t, 16>;

Gid GidOf(const sockaddr& address) {
  Gid gid{};
  if (address.sa_family == AF_INET6) {
    std::memcpy(gid.data(), &reinterpret_cast<const sockaddr_in6&>(address).sin6_addr, gid.size());
  } else {
    gid[10] = gid[11] = 0xff;
    std::memcpy(&gid[12], &reinterpret_cast<const sockaddr_in&>(address).sin_addr, sizeof(in_addr));
  }
  return gid;
}

struct HostAddress {
  std::string ip;
  Gid gid;
  Gid subnet;
};

// IPv4 first. Link-local IPv6 addresses are left out, since a cluster description cannot name them.
absl::StatusOr<std::vector<HostAddress>> HostAddresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return absl::ErrnoToStatus(errno, "cannot list the interfaces");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> list(first, freeifaddrs);
  std::vector<HostAddress> addresses;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
      if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != family) continue;
      HostAddress address{.gid = GidOf(*entry->ifa_addr), .subnet = GidOf(*entry->ifa_netmask)};
      if (address.gid[0] == 0xfe && (address.gid[1] & 0xc0) == 0x80) continue;
      for (size_t i = 0; i < address.gid.size(); ++i) address.subnet[i] &= address.gid[i];
      std::array<char, INET6_ADDRSTRLEN> text{};
      inet_ntop(family, &address.gid[family == AF_INET ? 12 : 0], text.data(), text.size());
      address.ip = text.data();
      addresses.push_back(std::move(address));
    }
  }
  return addresses;
}

struct Candidate {
  RoceEnd end;
  Gid subnet;
};

// Not empty. The error's message continues a sentence that begins with the device's name.
absl::StatusOr<std::vector<Candidate>> CandidatesOn(ibv_device* device,
                                                    const std::vector<HostAddress>& addresses) {
  const std::unique_ptr<ibv_context, decltype(&ibv_close_device)> context(ibv_open_device(device),
                                                                          ibv_close_device);
  if (!context) return absl::ErrnoToStatus(errno, "cannot be opened");
  ibv_device_attr attributes{};
  if (const int error = ibv_query_device(context.get(), &attributes)) {
    return absl::ErrnoToStatus(error, "cannot be queried");
  }
  bool active = false;
  std::vector<Gid> gids;
  for (int number = 1; number <= attributes.phys_port_cnt; ++number) {
    ibv_port_attr port{};
    if (ibv_query_port(context.get(), number, &port) != 0 || port.state != IBV_PORT_ACTIVE)
      continue;
    active = true;
    for (int index = 0; index < port.gid_tbl_len; ++index) {
      ibv_gid_entry entry{};
      if (ibv_query_gid_ex(context.get(), number, index, &entry, 0) == 0 &&
          entry.gid_type == IBV_GID_TYPE_ROCE_V2) {
        std::ranges::copy(entry.gid.raw, gids.emplace_back().begin());
      }
    }
  }
  std::vector<Candidate> candidates;
  for (const HostAddress& address : addresses) {
    if (std::ranges::count(gids, address.gid) == 0) continue;
    candidates.push_back(
        {{ibv_get_device_name(device), address.ip, attributes.vendor_id == kSoftRoceVendor},
         address.subnet});
  }
  if (!candidates.empty()) return candidates;
  return absl::UnavailableError(active ? "has no RoCE v2 address" : "has no active port");
}

}  // namespace

absl::StatusOr<RoceRail> FindRoceRail() {
  int count = 0;
  const std::unique_ptr<ibv_device*, decltype(&ibv_free_device_list)> devices(
      ibv_get_device_list(&count), ibv_free_device_list);
  if (!devices || count == 0) {
    return absl::UnavailableError(
        "this machine has no RDMA device; load the NIC's driver and install ibverbs-providers, or "
        "use --transport tcp");
  }
  ASSIGN_OR_RETURN(const std::vector<HostAddress> addresses, HostAddresses());
  std::vector<Candidate> candidates;
  std::vector<std::string> faults;
  for (ibv_device* const device : absl::MakeSpan(devices.get(), count)) {
    if (const auto found = CandidatesOn(device, addresses); found.ok()) {
      candidates.insert(candidates.end(), found->begin(), found->end());
    } else {
      faults.push_back(absl::StrCat(ibv_get_device_name(device), " ", found.status().message()));
    }
  }
  if (candidates.empty()) {
    return absl::UnavailableError(
        absl::StrCat("no RDMA device can be used: ", absl::StrJoin(faults, ", "),
                     "; bring a RoCE interface up with an IP address, or use --transport tcp"));
  }
  std::ranges::stable_sort(candidates, {}, [](const Candidate& candidate) {
    return std::pair(candidate.end.software, candidate.end.device);
  });
  for (const Candidate& one : candidates) {
    for (const Candidate& other : candidates) {
      if (one.end.device != other.end.device && one.subnet == other.subnet) {
        return RoceRail{one.end, other.end};
      }
    }
  }
  return RoceRail{candidates.front().end, candidates.front().end};
}

std::optional<uint64_t> RaiseLockedMemoryLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_MEMLOCK, &limit);
  }
  return base::LockedMemoryLimit();
}

}  // namespace npulink::harness
