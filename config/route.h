// The way between two devices, as the cluster description declares it.

#ifndef NPULINK_CONFIG_ROUTE_H_
#define NPULINK_CONFIG_ROUTE_H_

#include <cstdint>

#include "config/cluster.h"

namespace npulink::config {

enum class Route : uint8_t { kLocal, kHccs, kPcie, kRoce, kTcp };

struct ItemRef {
  int node_id = 0;
  int item_id = 0;
};

// local, HCCS, PCIE, ROCE or TCP.
const char* RouteName(Route route);

Route RouteBetween(const Description& description, ItemRef from, ItemRef to);

}  // namespace npulink::config

#endif  // NPULINK_CONFIG_ROUTE_H_
