// The names under which this node's endpoints can be dialled. They behave like bound ports, with
// wildcard addresses too, but a name is free the instant its owner dies. Each tenant has all names
// to itself, so none can take another's, or learn of them.

#ifndef NPULINK_DAEMON_ENDPOINT_NAME_TABLE_H_
#define NPULINK_DAEMON_ENDPOINT_NAME_TABLE_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "daemon/endpoint/endpoint.h"
#include "daemon/peer/topology.h"

namespace npulink::daemon {

class NameTable {
 public:
  // Told the cluster id that a name now stands for, if any.
  using Watcher = absl::AnyInvocable<void(const std::string& tenant, const config::HostPort& name,
                                          std::optional<uint64_t> cluster_id)>;

  explicit NameTable(const Topology& topology) : topology_(topology) {}

  void Watch(Watcher watcher) { watcher_ = std::move(watcher); }

  // An empty name means none. After an error the endpoint keeps its old name.
  absl::Status Rename(Endpoint& endpoint, const std::string& name);
  // The same for a name that the endpoint had under an earlier daemon. If it has been taken since,
  // the endpoint gets it as soon as it is free.
  absl::Status Reclaim(Endpoint& endpoint, const std::string& name);
  void Release(Endpoint& endpoint);

  absl::StatusOr<Endpoint*> Find(const std::string& name, const std::string& tenant) const;
  // The result has the names of at most two of the tenant's live endpoints with that id.
  std::vector<config::HostPort> NamesOf(const std::string& tenant, uint64_t cluster_id) const;

 private:
  void Drop(Endpoint& endpoint);
  void ReturnReclaimed();
  void Announce(const std::string& tenant, const config::HostPort& name);
  // A live endpoint that answers to the name.
  Endpoint* Holder(const std::string& tenant, const config::HostPort& name,
                   const Endpoint* except) const;

  const Topology& topology_;
  std::multimap<std::pair<std::string, uint16_t>, Endpoint*> by_port_;
  std::set<std::pair<uint64_t, const Endpoint*>> by_cluster_id_;
  std::map<Endpoint*, std::string> reclaimed_;
  Watcher watcher_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_ENDPOINT_NAME_TABLE_H_
