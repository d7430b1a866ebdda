#include "daemon/peer/lane_plan.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "driver/rails/multi_rail_lane.h"

namespace npulink::daemon {
namespace {

using IpList = google::protobuf::RepeatedPtrField<std::string>;

bool IsListed(const config::Address& address, const IpList& usable) {
  return address.ip && std::ranges::count(usable, address.ip->ToString()) != 0;
}

void AddRail(v1::LanePlan& plan, const std::string& own, const std::string& other) {
  v1::LanePlan::Rail& rail = *plan.add_rails();
  rail.set_caller_ip(own);
  rail.set_callee_ip(other);
}

// Each address serves one rail. A card goes with its namesake where that is possible.
v1::LanePlan PairCards(const Topology& topology, const config::Node& peer, const IpList& own,
                       const IpList& other) {
  const config::Node& local = topology.local();
  const config::Cluster& cluster = topology.description().clusters[local.cluster];
  v1::LanePlan plan;
  std::set<config::IpAddress> taken;
  for (const bool namesakes : {true, false}) {
    for (const config::Item& near : local.items) {
      if (!IsListed(near.address, own)) continue;
      for (const config::Item& far : peer.items) {
        if ((near.item_id == far.item_id) != namesakes || !IsListed(far.address, other) ||
            taken.contains(*near.address.ip) || taken.contains(*far.address.ip) ||
            near.address.ip->is_v6() != far.address.ip->is_v6() ||
            !config::SharePlane(cluster, near.item_id, far.item_id) ||
            static_cast<size_t>(plan.rails_size()) == driver::kMaxRails) {
          continue;
        }
        taken.insert({*near.address.ip, *far.address.ip});
        AddRail(plan, near.address.ip->ToString(), far.address.ip->ToString());
      }
    }
  }
  return plan;
}

// Host NICs come first, since an operator has chosen them for this.
v1::LanePlan PairRails(const Topology& topology, const config::Node& peer, const IpList& own,
                       const IpList& other) {
  const std::vector<config::Address>& near = topology.local().host_nics;
  const std::vector<config::Address>& far = peer.host_nics;
  v1::LanePlan plan;
  for (size_t i = 0; i < std::min({near.size(), far.size(), driver::kMaxRails}); ++i) {
    if (IsListed(near[i], own) && IsListed(far[i], other) &&
        near[i].ip->is_v6() == far[i].ip->is_v6())
      AddRail(plan, near[i].ip->ToString(), far[i].ip->ToString());
  }
  return plan.rails().empty() ? PairCards(topology, peer, own, other) : plan;
}

absl::StatusOr<v1::LanePlan> PlanRoce(const Topology& topology, const config::Node& peer,
                                      const v1::Addresses& own, const v1::Addresses& other) {
  const config::Node& local = topology.local();
  v1::LanePlan plan = PairRails(topology, peer, own.roce(), other.roce());
  if (plan.rails().empty() && IsListed(local.address, own.roce()) &&
      IsListed(peer.address, other.roce())) {
    AddRail(plan, local.address.ip->ToString(), peer.address.ip->ToString());
  }
  plan.set_transport("roce");
  if (!plan.rails().empty()) return plan;
  if (own.roce().empty()) {
    return absl::UnavailableError(absl::StrCat("node ", local.node_id, ": ", own.roce_failure()));
  }
  if (other.roce().empty()) {
    return absl::UnavailableError(absl::StrCat("node ", peer.node_id, ": ", other.roce_failure()));
  }
  return absl::UnavailableError("no two of the nodes' RoCE addresses share a plane");
}

}  // namespace

v1::Addresses UsableAddresses(const Topology& topology, const config::Node* peer,
                              DataPlane& data_plane) {
  std::vector<config::IpAddress> candidates;
  if (peer != nullptr) {
    candidates = topology.local().Addresses();
  } else if (topology.listen_address()) {
    candidates = {topology.listen_address()->ip};
  }

  v1::Addresses usable;
  const bool wants_roce = peer != nullptr && topology.PrefersRoce(*peer);
  if (!wants_roce) usable.set_roce_failure("its cluster description does not ask for RoCE");
  for (const config::IpAddress& candidate : candidates) {
    const std::string ip = candidate.ToString();
    if (data_plane.Prepare("tcp", ip).ok()) usable.add_tcp(ip);
    if (!wants_roce) continue;
    const absl::Status roce = data_plane.Prepare("roce", ip);
    if (roce.ok()) {
      usable.add_roce(ip);
    } else if (usable.roce_failure().empty()) {
      usable.set_roce_failure(std::string(roce.message()));
    }
  }
  return usable;
}

std::vector<v1::LanePlan> PlanLanes(const Topology& topology, const config::Node* peer,
                                    const v1::Addresses& own, const v1::Addresses& other,
                                    const config::IpAddress& dialled) {
  std::vector<v1::LanePlan> plans;
  std::string fallback;
  if (peer != nullptr && topology.PrefersRoce(*peer)) {
    absl::StatusOr<v1::LanePlan> roce = PlanRoce(topology, *peer, own, other);
    fallback = std::string(roce.status().message());
    if (roce.ok()) plans.push_back(*std::move(roce));
  }
  v1::LanePlan rails;
  if (peer != nullptr) rails = PairRails(topology, *peer, own.tcp(), other.tcp());
  v1::LanePlan daemons;
  AddRail(daemons, "", dialled.ToString());
  for (v1::LanePlan* plan : {&rails, &daemons}) {
    plan->set_transport("tcp");
    plan->set_fallback(fallback);
    if (!plan->rails().empty()) plans.push_back(std::move(*plan));
  }
  return plans;
}

}  // namespace npulink::daemon
