// What `config show` shows: a cluster description with its repeats folded.

#ifndef NPULINK_CLIENT_CLI_CONFIG_OVERVIEW_H_
#define NPULINK_CLIENT_CLI_CONFIG_OVERVIEW_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "config/cluster.h"

namespace npulink::cli {

// Nodes of one cluster and type, with the same item ids. They have the same routes.
using AlikeNodes = std::vector<const config::Node*>;

struct Overview {
  static constexpr size_t kMaxGroups = 8;
  static constexpr size_t kMaxItems = 64;

  // All the nodes, folded if there are more than a few; or else just `chosen`, each by itself.
  static Overview Of(const config::Description& description,
                     const std::vector<const config::Node*>& chosen);

  // The first kMaxGroups of `groups`, and the first kMaxItems of a node's items.
  absl::Span<const AlikeNodes> shown() const;
  static absl::Span<const config::Item> ShownItems(const config::Node& node);
  // A sentence on what these limits leave out, or nothing.
  std::string Omissions() const;

  const config::Description& description;
  // By their first node ids.
  std::vector<AlikeNodes> groups;
};

struct Totals {
  explicit Totals(const config::Description& description);

  // Such as "1 cluster, 2 nodes, 16 devices, 4 planes".
  std::string ToString() const;

  size_t clusters = 0;
  size_t nodes = 0;
  size_t devices = 0;
  size_t planes = 0;
};

// Sorted ids as "0-3,8". A long list ends in "...".
std::string IdRanges(const std::vector<int>& ids);
// Such as "node 0" or "nodes 1-63".
std::string NodesName(const AlikeNodes& nodes);
// NODE:ITEM
std::string DeviceName(const config::Node& node, int item_id);
// The address, or else what stands in its place.
std::string AddressText(const config::Address& address);
// Such as "200 Gb/s".
std::string Bandwidth(uint64_t bits_per_second);

}  // namespace npulink::cli

#endif  // NPULINK_CLIENT_CLI_CONFIG_OVERVIEW_H_
