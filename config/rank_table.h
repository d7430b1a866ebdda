// HCCL rank tables, versions 1.0 and 1.2.

#ifndef NPULINK_CONFIG_RANK_TABLE_H_
#define NPULINK_CONFIG_RANK_TABLE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "config/cluster.h"
#include "config/diagnostic.h"

namespace npulink::config {

struct RankedServer {
  struct Device {
    int rank = 0;
    // The id is the physical one.
    int id = 0;
    Address address;
  };

  std::string id;
  Address address;
  // They are in the order of their ranks.
  std::vector<Device> devices;
};

// A group's table may be a part of a cluster's, with ranks and servers left out or repeated.
enum class RankTableUse : uint8_t { kWholeCluster, kGroup };

// The text may be as lenient as a cluster description. `file` only labels the diagnostics.
Reading<std::vector<RankedServer>> ParseRankTable(absl::string_view bytes, const std::string& file,
                                                  RankTableUse use);

// The nth server becomes node n, and its devices become items 0, 1 and so on.
std::vector<Node> NodesOf(const std::vector<RankedServer>& servers);

// 1.0 and 1.2.
enum class RankTableVersion : uint8_t { kServers, kSuperPods };

// Ranks run by cluster, node id and item id. kInvalidArgument if there is no device, or if a card's
// address is needed and unknown, or is another's too.
absl::StatusOr<std::string> WriteRankTable(const Description& description,
                                           RankTableVersion version);

}  // namespace npulink::config

#endif  // NPULINK_CONFIG_RANK_TABLE_H_
