// Writes a new cluster description: one cluster, of one type of node.

#ifndef NPULINK_CONFIG_BLUEPRINT_H_
#define NPULINK_CONFIG_BLUEPRINT_H_

#include <string>
#include <vector>

#include "config/cluster.h"
#include "config/diagnostic.h"

namespace npulink::config {

struct Blueprint {
  // Only their ids, addresses, ports and items count. A node's item ids run from 0.
  std::vector<Node> nodes;
  // This is kRoce or kTcp.
  Medium protocol = Medium::kRoce;
  // Item i is in plane i mod `planes`. 0 is no planes.
  int planes = 0;
  // Each run of so many items is a full HCCS mesh. 1 is no links.
  int mesh = 1;
  int memory_gib = 64;
};

// In canonical form. The diagnostics are those of reading it back.
Reading<std::string> WriteDescription(const Blueprint& blueprint);

}  // namespace npulink::config

#endif  // NPULINK_CONFIG_BLUEPRINT_H_
