#include "config/route.h"

namespace npulink::config {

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
  }
  return "unknown";
}

Route RouteBetween(const Description& description, ItemRef from, ItemRef to) {
  if (from.node_id == to.node_id) return from.item_id == to.item_id ? Route::kLocal : Route::kPcie;
  return description.protocol == Protocol::kRdma ? Route::kRoce : Route::kTcp;
}

}  // namespace npulink::config
