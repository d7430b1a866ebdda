#include "daemon/endpoint/name_table.h"

#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"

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
  ASSIGN_OR_RETURN(const bool elsewhere, topology_.IsRemote(wanted.ip));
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
  const bool had_name = endpoint.name.has_value();
  Drop(endpoint);
  endpoint.name = wanted;
  by_port_.emplace(std::pair(endpoint.owner.tenant, wanted.port), &endpoint);
  by_cluster_id_.emplace(endpoint.cluster_id, &endpoint);
  Announce(endpoint.owner.tenant, wanted);
  if (had_name) ReturnReclaimed();
  return absl::OkStatus();
}

absl::Status NameTable::Reclaim(Endpoint& endpoint, const std::string& name) {
  absl::Status result = Rename(endpoint, name);
  if (absl::IsAlreadyExists(result)) reclaimed_[&endpoint] = name;
  return result;
}

void NameTable::ReturnReclaimed() {
  for (const auto& [endpoint, name] : std::exchange(reclaimed_, {})) {
    Reclaim(*endpoint, name).IgnoreError();
  }
}

void NameTable::Release(Endpoint& endpoint) {
  const bool had_name = endpoint.name.has_value();
  Drop(endpoint);
  if (had_name) ReturnReclaimed();
}

void NameTable::Drop(Endpoint& endpoint) {
  reclaimed_.erase(&endpoint);
  if (!endpoint.name) return;
  auto entry = by_port_.lower_bound({endpoint.owner.tenant, endpoint.name->port});
  while (entry->second != &endpoint) ++entry;
  by_port_.erase(entry);
  by_cluster_id_.erase({endpoint.cluster_id, &endpoint});
  Announce(endpoint.owner.tenant, *std::exchange(endpoint.name, std::nullopt));
}

// A dead process may give up its name after its successor has taken it.
void NameTable::Announce(const std::string& tenant, const config::HostPort& name) {
  if (!watcher_) return;
  const Endpoint* const holder = Holder(tenant, name, nullptr);
  const bool held = holder != nullptr && holder->name == name;
  watcher_(tenant, name, held ? std::optional(holder->cluster_id) : std::nullopt);
}

std::vector<config::HostPort> NameTable::NamesOf(const std::string& tenant,
                                                 uint64_t cluster_id) const {
  std::vector<config::HostPort> names;
  for (auto next = by_cluster_id_.lower_bound({cluster_id, nullptr});
       names.size() < 2 && next != by_cluster_id_.end() && next->first == cluster_id; ++next) {
    const Endpoint& endpoint = *next->second;
    if (endpoint.owner.tenant == tenant && !endpoint.owner.has_ended()) {
      names.push_back(*endpoint.name);
    }
  }
  return names;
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
