#include "client/cann/hcomm/address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"

namespace npulink::hcomm {
namespace {

constexpr uint16_t kDefaultPort = 60001;
constexpr uint16_t kDefaultHccsPort = 16666;
// As EndpointDescInit leaves a field.
constexpr uint32_t kUnset = UINT32_MAX;

bool HasIp(const EndpointDesc& description) {
  const int type = description.commAddr.type;
  return description.protocol != COMM_PROTOCOL_HCCS &&
         (type == COMM_ADDR_TYPE_IP_V4 || type == COMM_ADDR_TYPE_IP_V6);
}

Address IpAddress(const CommAddr& address) {
  const bool v6 = address.type == COMM_ADDR_TYPE_IP_V6;
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(v6 ? AF_INET6 : AF_INET, address.raws, text.data(), text.size());
  return {.label = v6 ? absl::StrCat("[", text.data(), "]") : text.data(),
          .ip = text.data(),
          .order = {address.raws, address.raws + (v6 ? sizeof(in6_addr) : sizeof(in_addr))}};
}

// Another server's device must not be taken for the one with its number here.
absl::Status CheckSameServer(const EndpointDesc& local, const EndpointDesc& remote) {
  const uint32_t here = local.loc.device.serverIdx;
  const uint32_t there = remote.loc.device.serverIdx;
  if (HasIp(remote) || here == there || here == kUnset || there == kUnset) return absl::OkStatus();
  return absl::UnimplementedError(absl::StrCat("the ends are on servers ", here, " and ", there,
                                               "; between nodes use COMM_PROTOCOL_ROCE"));
}

}  // namespace

std::optional<int> DeviceOf(const EndpointDesc& description, const Session& session) {
  if (description.loc.locType != ENDPOINT_LOC_TYPE_DEVICE) return std::nullopt;
  for (const DeviceInfo& device : session.devices()) {
    if (static_cast<uint32_t>(device.physical_id) == description.loc.device.devPhyId) {
      return device.id;
    }
  }
  return std::nullopt;
}

absl::StatusOr<Address> Address::Of(const EndpointDesc& description, const Session& session) {
  if (HasIp(description)) return IpAddress(description.commAddr);
  if (description.protocol == COMM_PROTOCOL_ROCE) {
    return absl::InvalidArgumentError("a ROCE endpoint needs an IPv4 or IPv6 commAddr");
  }
  const uint32_t physical_id = description.loc.device.devPhyId;
  if (!DeviceOf(description, session)) {
    return absl::InvalidArgumentError(absl::StrCat("loc names no device of this node (devPhyId is ",
                                                   physical_id, "); see `npulink status`"));
  }
  return Address{.label = absl::StrCat("npu", physical_id),
                 .order = absl::StrCat(absl::Hex(physical_id, absl::kZeroPad8))};
}

absl::StatusOr<Pairing> Pairing::Between(const EndpointDesc& local, const HcommChannelDesc& channel,
                                         const Session& session) {
  const EndpointDesc& remote = channel.remoteEndpoint;
  const int protocol = remote.protocol;
  if (protocol != local.protocol) {
    return absl::UnimplementedError(absl::StrCat("remoteEndpoint has protocol ", protocol,
                                                 ", and the endpoint has ", local.protocol));
  }
  const int role = channel.role;
  if (role < HCOMM_SOCKET_ROLE_RESERVED || role > HCOMM_SOCKET_ROLE_SERVER) {
    return absl::InvalidArgumentError(absl::StrCat("there is no role ", role));
  }
  RETURN_IF_ERROR(CheckSameServer(local, remote));
  ASSIGN_OR_RETURN(const Address here, Address::Of(local, session));
  ASSIGN_OR_RETURN(const Address there, Address::Of(remote, session));

  Pairing pairing;
  pairing.remote_ip_ = there.ip;
  pairing.dials_ = role == HCOMM_SOCKET_ROLE_RESERVED ? here.order >= there.order
                                                      : role == HCOMM_SOCKET_ROLE_CLIENT;
  const uint16_t default_port = protocol == COMM_PROTOCOL_HCCS ? kDefaultHccsPort : kDefaultPort;
  pairing.place_ = absl::StrCat((pairing.dials_ ? there : here).label, ":",
                                channel.port != 0 ? channel.port : default_port, "<",
                                (pairing.dials_ ? here : there).label);
  return pairing;
}

bool Pairing::Alike(const HcommChannelDesc& a, const HcommChannelDesc& b) {
  // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): a false difference only costs time.
  return std::memcmp(&a.remoteEndpoint, &b.remoteEndpoint, sizeof(EndpointDesc)) == 0 &&
         a.role == b.role && a.port == b.port;
}

ChannelOptions Pairing::Named(absl::string_view name) const {
  return {.key = std::ranges::all_of(name, absl::ascii_isprint)
                     ? absl::StrCat(name, "@", place_)
                     : absl::StrCat(absl::BytesToHexString(name), "#", place_),
          .remote_ip = remote_ip_,
          .dials = dials_};
}

}  // namespace npulink::hcomm
