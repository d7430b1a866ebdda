// Where the endpoint with a cluster id listens: on this node, or on one that etcd has told of.

#ifndef NPULINK_DAEMON_ENDPOINT_DIRECTORY_H_
#define NPULINK_DAEMON_ENDPOINT_DIRECTORY_H_

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "config/address.h"
#include "driver/runtime/executor.h"

namespace npulink::daemon {

class NameTable;
class Topology;

// A named endpoint.
struct Listing {
  auto operator<=>(const Listing&) const = default;

  int node_id = -1;
  std::string tenant;
  config::HostPort name;
};

// This says how the daemon stands with etcd.
struct Standing {
  // Numbered as in DiscoveryInfo.
  enum class State : uint8_t { kOff, kConnecting, kJoined, kUnreachable, kRefused };

  bool operator==(const Standing&) const = default;

  State state = State::kOff;
  // The URL that was tried last.
  std::string member;
  // This says why it is unreachable or refused.
  std::string reason;
};

// The object lives on the control loop.
class Directory {
 public:
  static constexpr size_t kMaxListings = 1 << 18;

  // This says why records in etcd are not used, by their keys.
  using Skipped = std::map<std::string, std::string>;

  Directory(const driver::Executor& control, const Topology& topology, const NameTable& names)
      : control_(control), topology_(topology), names_(names) {}

  // The tenant's one endpoint with that id. kUnavailable if there is none, but one may yet come.
  absl::StatusOr<Listing> Find(const std::string& tenant, uint64_t cluster_id) const;

  // These are for the endpoints of other nodes. What is listed must not be listed already.
  absl::Status List(const Listing& listing, uint64_t cluster_id);
  void Unlist(const Listing& listing);
  void UnlistNodes(absl::FunctionRef<bool(int node_id)> chosen);

  // This says whether this node and the others may be just about to hear of each other.
  bool IsNewcomer() const;

  const Standing& standing() const { return standing_; }
  void set_standing(Standing standing);
  const Skipped& skipped() const { return skipped_; }
  void set_skipped(Skipped skipped) { skipped_ = std::move(skipped); }

 private:
  absl::Status NotListed(const std::string& tenant, uint64_t cluster_id) const;

  const driver::Executor& control_;
  const Topology& topology_;
  const NameTable& names_;
  std::map<Listing, uint64_t> cluster_ids_;
  std::set<std::pair<uint64_t, Listing>> by_cluster_id_;
  Standing standing_;
  std::optional<driver::Clock::time_point> joined_;
  Skipped skipped_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_ENDPOINT_DIRECTORY_H_
