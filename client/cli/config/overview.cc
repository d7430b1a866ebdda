#include "client/cli/config/overview.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/config/report.h"

namespace npulink::cli {
namespace {

constexpr size_t kMaxUnfoldedNodes = 4;
constexpr size_t kMaxRangesBytes = 24;

}  // namespace

Overview Overview::Of(const config::Description& description,
                      const std::vector<const config::Node*>& chosen) {
  Overview overview{description};
  for (const config::Node* node : chosen) overview.groups.push_back({node});
  if (!chosen.empty()) return overview;

  std::map<std::tuple<size_t, std::string, std::vector<int>>, size_t> group_of;
  for (const config::Node& node : description.nodes) {
    std::vector<int> ids(node.items.size());
    std::ranges::transform(node.items, ids.begin(), &config::Item::item_id);
    const auto [group, is_new] = group_of.try_emplace(
        {node.cluster, node.type_name, std::move(ids)}, overview.groups.size());
    if (is_new || description.nodes.size() <= kMaxUnfoldedNodes) {
      overview.groups.push_back({&node});
    } else {
      overview.groups[group->second].push_back(&node);
    }
  }
  return overview;
}

absl::Span<const AlikeNodes> Overview::shown() const {
  return absl::MakeConstSpan(groups).subspan(0, kMaxGroups);
}

absl::Span<const config::Item> Overview::ShownItems(const config::Node& node) {
  return absl::MakeConstSpan(node.items).subspan(0, kMaxItems);
}

std::string Overview::Omissions() const {
  std::string text;
  size_t nodes = 0;
  for (size_t i = kMaxGroups; i < groups.size(); ++i) nodes += groups[i].size();
  if (nodes > 0) {
    text = absl::StrCat("Not shown: ", Counted(nodes, "node"), "; choose with --nodes.");
  }
  const auto is_cut = [](const AlikeNodes& group) { return group[0]->items.size() > kMaxItems; };
  if (std::ranges::any_of(shown(), is_cut)) {
    absl::StrAppend(&text, text.empty() ? "" : " ", "Only a node's first ", kMaxItems,
                    " devices are shown.");
  }
  return text;
}

Totals::Totals(const config::Description& description)
    : clusters(description.clusters.size()), nodes(description.nodes.size()) {
  for (const config::Node& node : description.nodes) devices += node.items.size();
  for (const config::Cluster& cluster : description.clusters) planes += cluster.planes.size();
}

std::string Totals::ToString() const {
  return absl::StrCat(Counted(clusters, "cluster"), ", ", Counted(nodes, "node"), ", ",
                      Counted(devices, "device"), ", ", Counted(planes, "plane"));
}

std::string IdRanges(const std::vector<int>& ids) {
  std::string text;
  for (size_t first = 0, last = 0; first < ids.size(); first = ++last) {
    if (text.size() > kMaxRangesBytes) return text + ",...";
    while (last + 1 < ids.size() && ids[last + 1] - 1 == ids[last]) ++last;
    absl::StrAppend(&text, first > 0 ? "," : "", ids[first]);
    if (last > first) absl::StrAppend(&text, "-", ids[last]);
  }
  return text;
}

std::string NodesName(const AlikeNodes& nodes) {
  std::vector<int> ids(nodes.size());
  std::ranges::transform(nodes, ids.begin(), &config::Node::node_id);
  return absl::StrCat(nodes.size() == 1 ? "node " : "nodes ", IdRanges(ids));
}

std::string DeviceName(const config::Node& node, int item_id) {
  return absl::StrCat(node.node_id, ":", item_id);
}

std::string AddressText(const config::Address& address) {
  if (address.ip) return address.ip->ToString();
  return address.text.empty() ? "-" : address.text;
}

std::string Bandwidth(uint64_t bits_per_second) {
  const auto bits = static_cast<double>(bits_per_second);
  return bits < 1e9 ? absl::StrFormat("%g Mb/s", bits / 1e6)
                    : absl::StrFormat("%g Gb/s", bits / 1e9);
}

}  // namespace npulink::cli
