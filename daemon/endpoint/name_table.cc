#include "daemon/endpoint/name_table.h"

#include "absl/strings/str_cat.h"
#include "proto/ipc/status_macros.h"

namespace npulink::daemon {

Endpoint* NameTable::Holder(const std::string& tenant, const config::HostPort& name,
                            const Endpoint* except) const {
  for (auto [next, end] = by_port_.equal_range({tenant, name.port}); next != end; ++next) {
    Endpoint* endpoint = next->second;
    const config::IpAddress& ip = endpoint->name->ip;
    const bool overlaps = ip == name.ip || ip.is_wildcard() || name.ip.is_wildcard();
    if (overlaps && endpoint != except && !endpoint->owner.has_ended()) return endpoint;
  }
  return nullptr;
}

absl::Status NameTable::Rename(Endpoint& endpoint, const std::string& name) {
  if (name.empty()) {
    Release(endpoint);
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const config::HostPort wanted, config::HostPort::Parse(name));
  ASSIGN_OR_RETURN(const auto elsewhere, topology_.Locate(wanted.ip));
  if (elsewhere) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen at ", wanted.ToString(), ": that is not an address of node ",
                     topology_.local().node_id, ", whose daemon this process uses"));
  }
  if (const Endpoint* holder = Holder(endpoint.owner.tenant, wanted, &endpoint)) {
    return absl::AlreadyExistsError(absl::StrCat(
        "cannot listen at ", wanted.ToString(), ": session ", holder->owner.session, " has ",
        holder->name->ToString(), " (see `npulink status`); choose another port"));
  }
  Release(endpoint);
  endpoint.name = wanted;
  by_port_.emplace(std::pair(endpoint.owner.tenant, wanted.port), &endpoint);
  return absl::OkStatus();
}

void NameTable::Release(Endpoint& endpoint) {
  if (!endpoint.name) return;
  auto entry = by_port_.lower_bound({endpoint.owner.tenant, endpoint.name->port});
  while (entry->second != &endpoint) ++entry;
  by_port_.erase(entry);
  endpoint.name.reset();
}

absl::StatusOr<Endpoint*> NameTable::Find(const std::string& name,
                                          const std::string& tenant) const {
  ASSIGN_OR_RETURN(const config::HostPort wanted, config::HostPort::Parse(name));
  if (Endpoint* endpoint = Holder(tenant, wanted, nullptr)) return endpoint;
  return absl::UnavailableError(absl::StrCat("no process of ", DescribeTenant(tenant),
                                             " listens at ", wanted.ToString(), " on node ",
                                             topology_.local().node_id));
}

}  // namespace npulink::daemon
