// The way between two devices, as the cluster description declares it.

#ifndef NPULINK_CONFIG_ROUTE_H_
#define NPULINK_CONFIG_ROUTE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "config/cluster.h"

namespace npulink::config {

enum class Route : uint8_t { kLocal, kHccs, kPcie, kRoce, kTcp, kUnreachable };

// local, HCCS, PCIE, ROCE, TCP or unreachable.
const char* RouteName(Route route);

// An item that the description has.
struct ItemRef {
  const Node& node;
  int item_id = 0;
};

// Cheap enough to ask for each channel.
Route RouteBetween(const Description& description, ItemRef from, ItemRef to);

struct RouteReport {
  Route route = Route::kUnreachable;
  std::optional<uint64_t> bits_per_second;
  // If they share no plane, it names the planes of both, and a device that would work.
  std::string reason;
};
RouteReport ExplainRoute(const Description& description, ItemRef from, ItemRef to);

// The ids of the planes that list the item.
std::vector<int> PlanesOf(const Cluster& cluster, int item_id);
// Also true if the cluster has no planes.
bool SharePlane(const Cluster& cluster, int item_id, int other_item_id);

}  // namespace npulink::config

#endif  // NPULINK_CONFIG_ROUTE_H_
