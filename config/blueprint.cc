#include "config/blueprint.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "config/json_output.h"
#include "config/reader.h"

namespace npulink::config {
namespace {

// The format demands these; they describe an Atlas A2 server.
constexpr absl::string_view kNewNodeType = "ATLAS900";
constexpr absl::string_view kNewItemType = "Ascend910B2";

void WriteIpaddr(const Address& address, JsonOutput& json) {
  const std::string text = address.ip ? address.ip->ToString() : address.text;
  if (!text.empty()) json.Text("ipaddr", text);
}

void WriteNewNode(const Node& node, JsonOutput& json) {
  json.Number("node_id", node.node_id);
  json.Text("node_type", kNewNodeType);
  WriteIpaddr(node.address, json);
  json.Number("port", node.port);
  json.Objects("item_list", node.items, [&](const Item& item) {
    json.Number("item_id", item.item_id);
    json.Number("device_id", item.device_id);
    WriteIpaddr(item.address, json);
  });
}

void WriteNewTopology(const Blueprint& blueprint, int cards, JsonOutput& json) {
  const int planes = blueprint.planes;
  std::vector<int> ids(planes);
  std::iota(ids.begin(), ids.end(), 0);
  json.Text("type", "star");
  json.Text("protocol", blueprint.protocol == Medium::kTcp ? "TCP" : "RDMA");
  json.Objects("topos", ids, [&](int plane) {
    json.Number("plane_id", plane);
    json.Array("devices", [&] {
      for (int item = plane; item < cards; item += planes) json.Number("", item);
    });
  });
}

void WriteMeshPairs(int mesh, int cards, JsonOutput& json) {
  for (int item = 0; item < cards; ++item) {
    for (int other = item + 1; other < cards && other / mesh == item / mesh; ++other) {
      json.Array("", [&] {
        json.Number("", item);
        json.Number("", other);
      });
    }
  }
}

void WriteNewNodeType(int mesh, int cards, JsonOutput& json) {
  json.Text("node_type", kNewNodeType);
  json.Text("resource_type", "Aarch");
  json.Text("support_links", "[HCCS,PCIE,ROCE]");
  json.Text("item_type", kNewItemType);
  json.Text("inter_item_memory_access_mode", "[NUMA]");
  if (std::min(mesh, cards) < 2) return;
  json.Array("item_topology", [&] {
    json.Object("", [&] {
      json.Text("links_mode", "HCCS");
      json.Array("links", [&] { WriteMeshPairs(mesh, cards, json); });
    });
  });
}

void WriteNewItemType(int memory_gib, JsonOutput& json) {
  json.Text("item_type", kNewItemType);
  json.Text("resource_type", "Ascend");
  json.Text("memory", absl::StrCat("[HBM:", memory_gib, "GB]"));
  json.Text("aic_type", "[DAVINCI_V100:32]");
}

}  // namespace

Reading<std::string> WriteDescription(const Blueprint& blueprint) {
  int cards = 0;
  for (const Node& node : blueprint.nodes) cards = std::max<int>(cards, std::ssize(node.items));

  JsonOutput json;
  json.Array("cluster", [&] {
    json.Object("", [&] {
      json.Objects("cluster_nodes", blueprint.nodes,
                   [&](const Node& node) { WriteNewNode(node, json); });
      if (blueprint.planes == 0 && blueprint.protocol == Medium::kRoce) return;
      json.Object("nodes_topology", [&] { WriteNewTopology(blueprint, cards, json); });
    });
  });
  json.Array("node_def",
             [&] { json.Object("", [&] { WriteNewNodeType(blueprint.mesh, cards, json); }); });
  json.Array("item_def",
             [&] { json.Object("", [&] { WriteNewItemType(blueprint.memory_gib, json); }); });
  return FormatDescription(json.Finish(), "(the new file)");
}

}  // namespace npulink::config
