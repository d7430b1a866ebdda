#include "config/route.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace npulink::config {
namespace {

bool Lists(const Plane& plane, int item_id) {
  return std::ranges::binary_search(plane.items, item_id);
}

const Plane* CommonPlane(const Cluster& cluster, int item_id, int other_item_id) {
  for (const Plane& plane : cluster.planes) {
    if (Lists(plane, item_id) && Lists(plane, other_item_id)) return &plane;
  }
  return nullptr;
}

const LinkGroup* FindLink(const NodeType& type, Medium medium, int item_id, int other_item_id) {
  const std::pair<int, int> pair = std::minmax(item_id, other_item_id);
  for (const LinkGroup& group : type.links) {
    if (group.rate.medium == medium && std::ranges::binary_search(group.pairs, pair)) return &group;
  }
  return nullptr;
}

std::string DeviceName(ItemRef item) { return absl::StrCat(item.node.node_id, ":", item.item_id); }

std::string WherePlaced(const Cluster& cluster, ItemRef item) {
  constexpr size_t kMaxListed = 16;
  const std::vector<int> planes = PlanesOf(cluster, item.item_id);
  std::string text = absl::StrCat(DeviceName(item), " is in", planes.empty() ? " no plane" : "");
  for (size_t i = 0; i < planes.size(); ++i) {
    if (i == kMaxListed) return absl::StrCat(text, " and ", planes.size() - i, " more");
    absl::StrAppend(&text,
                    i == 0                   ? ""
                    : i + 1 == planes.size() ? " and"
                                             : ",",
                    " plane ", planes[i]);
  }
  return text;
}

// Another device of the node of `replaced` that reaches `kept`.
std::optional<int> FindSubstitute(const Description& description, ItemRef replaced, ItemRef kept) {
  for (const Item& item : replaced.node.items) {
    const Route route = RouteBetween(description, {replaced.node, item.item_id}, kept);
    if (route != Route::kUnreachable && route != Route::kLocal) return item.item_id;
  }
  return std::nullopt;
}

std::string ExplainUnreachable(const Description& description, ItemRef from, ItemRef to) {
  if (from.node.cluster != to.node.cluster) {
    return absl::StrCat(DeviceName(from), " and ", DeviceName(to), " are in different clusters, ",
                        from.node.cluster, " and ", to.node.cluster);
  }
  const Cluster& cluster = description.clusters[from.node.cluster];
  std::string reason = absl::StrCat("they share no plane: ", WherePlaced(cluster, from), ", and ",
                                    WherePlaced(cluster, to));
  bool suggested = false;
  for (const auto& [replaced, kept] : {std::pair(from, to), std::pair(to, from)}) {
    const std::optional<int> item_id = FindSubstitute(description, replaced, kept);
    if (!item_id) continue;
    absl::StrAppend(&reason, suggested ? ", or " : "; use ", DeviceName({replaced.node, *item_id}),
                    " in place of ", DeviceName(replaced));
    suggested = true;
  }
  if (!suggested) {
    absl::StrAppend(&reason, "; no other device would do for either, so list both in one plane");
  }
  return reason;
}

RouteReport ExplainNetwork(const Description& description, Route route, ItemRef from, ItemRef to) {
  const Cluster& cluster = description.clusters[from.node.cluster];
  const Plane* plane = CommonPlane(cluster, from.item_id, to.item_id);
  RouteReport report{.route = route,
                     .bits_per_second = cluster.protocol.bits_per_second,
                     .reason = plane != nullptr
                                   ? absl::StrCat("both are in plane ", plane->plane_id)
                                   : "the cluster has no planes"};
  if (cluster.protocol.medium == Medium::kTcp) {
    report.reason += ", and the protocol is TCP";
  } else if (route == Route::kRoce) {
    report.reason += ", and the protocol is RDMA";
  } else {
    // The file's rate is that of RDMA.
    report.bits_per_second.reset();
    const Node& lacking = description.TypeOf(from.node).has_roce ? to.node : from.node;
    absl::StrAppend(&report.reason, ", but the support_links of node ", lacking.node_id,
                    " lack ROCE");
  }
  return report;
}

}  // namespace

const char* RouteName(Route route) {
  switch (route) {
    case Route::kLocal:
      return "local";
    case Route::kHccs:
      return "HCCS";
    case Route::kPcie:
      return "PCIE";
    case Route::kRoce:
      return "ROCE";
    case Route::kTcp:
      return "TCP";
    case Route::kUnreachable:
      break;
  }
  return "unreachable";
}

Route RouteBetween(const Description& description, ItemRef from, ItemRef to) {
  const NodeType& type = description.TypeOf(from.node);
  if (from.node.node_id == to.node.node_id) {
    if (from.item_id == to.item_id) return Route::kLocal;
    if (FindLink(type, Medium::kHccs, from.item_id, to.item_id) != nullptr) return Route::kHccs;
    if (type.has_pcie || FindLink(type, Medium::kPcie, from.item_id, to.item_id) != nullptr) {
      return Route::kPcie;
    }
  }
  const Cluster& cluster = description.clusters[from.node.cluster];
  if (from.node.cluster != to.node.cluster || !SharePlane(cluster, from.item_id, to.item_id)) {
    return Route::kUnreachable;
  }
  const bool roce = cluster.protocol.medium == Medium::kRoce && type.has_roce &&
                    description.TypeOf(to.node).has_roce;
  return roce ? Route::kRoce : Route::kTcp;
}

RouteReport ExplainRoute(const Description& description, ItemRef from, ItemRef to) {
  const Route route = RouteBetween(description, from, to);
  if (route == Route::kLocal) return {.route = route, .reason = "they are the same device"};
  if (route == Route::kUnreachable) {
    return {.route = route, .reason = ExplainUnreachable(description, from, to)};
  }
  if (route == Route::kRoce || route == Route::kTcp) {
    return ExplainNetwork(description, route, from, to);
  }
  const Medium medium = route == Route::kHccs ? Medium::kHccs : Medium::kPcie;
  const LinkGroup* link = FindLink(description.TypeOf(from.node), medium, from.item_id, to.item_id);
  if (link == nullptr) {
    return {.route = route, .reason = "they are on one node that has PCIE, with no direct link"};
  }
  return {route, link->rate.bits_per_second, "they are on one node, and item_topology pairs them"};
}

std::vector<int> PlanesOf(const Cluster& cluster, int item_id) {
  std::vector<int> ids;
  for (const Plane& plane : cluster.planes) {
    if (Lists(plane, item_id)) ids.push_back(plane.plane_id);
  }
  return ids;
}

bool SharePlane(const Cluster& cluster, int item_id, int other_item_id) {
  return cluster.planes.empty() || CommonPlane(cluster, item_id, other_item_id) != nullptr;
}

}  // namespace npulink::config
