#include "client/cli/config/matrix.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "client/cli/config/report.h"
#include "client/cli/output/json.h"
#include "client/cli/output/text.h"
#include "config/route.h"

namespace npulink::cli {
namespace {

using MatrixDevices = std::vector<config::ItemRef>;

MatrixDevices DevicesOf(const config::Node& node) {
  MatrixDevices devices;
  for (const config::Item& item : Overview::ShownItems(node)) {
    devices.push_back({node, item.item_id});
  }
  return devices;
}

// One node of a group shows the routes within each, and a second those between any two.
AlikeNodes StandIns(const Overview& overview, size_t of_each_group) {
  AlikeNodes nodes;
  for (const AlikeNodes& group : overview.shown()) {
    nodes.insert(nodes.end(), group.begin(), group.begin() + std::min(of_each_group, group.size()));
  }
  return nodes;
}

MatrixDevices DevicesOf(const AlikeNodes& nodes) {
  MatrixDevices devices;
  for (const config::Node* node : nodes) {
    for (const config::ItemRef& device : DevicesOf(*node)) devices.push_back(device);
  }
  return devices;
}

std::string NameOf(const config::ItemRef& device) {
  return DeviceName(device.node, device.item_id);
}

std::string MatrixCell(config::Route route) {
  if (route == config::Route::kLocal) return "X";
  return route == config::Route::kUnreachable ? "-" : config::RouteName(route);
}

void PrintWrapped(const std::string& text) {
  if (text.empty()) return;
  for (const std::string& line : Wrap(text, kColumns)) std::cout << line << '\n';
}

Table NodeTable(const Overview& overview) {
  Table table({"NODES", "CLUSTER", "TYPE", "DEVICES", "ADDRESS"});
  for (const AlikeNodes& group : overview.shown()) {
    const config::Node& node = *group[0];
    const std::string name = NodesName(group);
    const std::optional<config::HostPort> control = node.control();
    table.Add({name.substr(name.find(' ') + 1), absl::StrCat(node.cluster), node.type_name,
               absl::StrCat(node.items.size(), group.size() > 1 ? " each" : ""),
               absl::StrCat(control ? control->ToString() : AddressText(node.address),
                            group.size() > 1 ? ", ..." : "")},
              node.memory ? absl::StrCat("node ", node.node_id, " has memory ", *node.memory) : "");
  }
  return table;
}

Table CardTable(const config::Description& description, const MatrixDevices& devices) {
  Table table({"DEVICE", "PHYSICAL", "PLANES", "ADDRESS"});
  for (const config::ItemRef& device : devices) {
    const config::Item& item = *device.node.FindItem(device.item_id);
    const std::string planes =
        IdRanges(config::PlanesOf(description.clusters[device.node.cluster], item.item_id));
    table.Add({NameOf(device), absl::StrCat(item.device_id), planes.empty() ? "-" : planes,
               AddressText(item.address)});
  }
  return table;
}

// The columns that fit side by side. A block ends with a node where it can.
std::vector<MatrixDevices> ColumnBlocks(const AlikeNodes& nodes) {
  size_t widest = 4;
  for (const config::ItemRef& device : DevicesOf(nodes)) {
    widest = std::max(widest, NameOf(device).size());
  }
  const size_t most = (kColumns - widest) / (widest + 2);
  std::vector<MatrixDevices> blocks;
  for (const config::Node* node : nodes) {
    const MatrixDevices devices = DevicesOf(*node);
    const size_t parts = (devices.size() + most - 1) / most;
    for (size_t part = 0; part < parts; ++part) {
      const size_t first = devices.size() * part / parts;
      const size_t end = devices.size() * (part + 1) / parts;
      if (blocks.empty() || blocks.back().size() + end - first > most) blocks.emplace_back();
      for (size_t i = first; i < end; ++i) blocks.back().push_back(devices[i]);
    }
  }
  return blocks;
}

Table MatrixBlock(const config::Description& description, const MatrixDevices& rows,
                  const MatrixDevices& columns) {
  std::vector<std::string> cells = {""};
  for (const config::ItemRef& column : columns) cells.push_back(NameOf(column));
  Table table(cells);
  for (const config::ItemRef& row : rows) {
    cells = {NameOf(row)};
    for (const config::ItemRef& column : columns) {
      cells.push_back(MatrixCell(config::RouteBetween(description, row, column)));
    }
    table.Add(cells);
  }
  return table;
}

}  // namespace

void PrintMatrix(const Overview& overview) {
  const config::Description& description = overview.description;
  std::cout << Totals(description).ToString() << "\n\n" << NodeTable(overview);
  for (const AlikeNodes& group : overview.shown()) {
    if (group.size() == 1 || group[0]->items.empty()) continue;
    std::cout << '\n';
    PrintWrapped(absl::StrCat("The ", group.size(), " ", NodesName(group), " are alike: node ",
                              group[0]->node_id, " stands for each, and node ", group[1]->node_id,
                              " for any other."));
  }
  const MatrixDevices rows = DevicesOf(StandIns(overview, 1));
  for (const MatrixDevices& columns : ColumnBlocks(StandIns(overview, 2))) {
    std::cout << '\n' << MatrixBlock(description, rows, columns);
  }
  if (!rows.empty()) {
    std::cout << "\nX  the same device     HCCS, PCIE  within a node\n"
              << "-  unreachable         ROCE, TCP   over the network\n\n"
              << CardTable(description, rows);
  }
  const std::string omissions = overview.Omissions();
  if (!omissions.empty()) std::cout << '\n';
  PrintWrapped(omissions);
}

void PrintMatrixJson(const Overview& overview) {
  const MatrixDevices devices = DevicesOf(StandIns(overview, 2));
  PrintJson([&](JsonWriter& json) {
    json.SetFormatOptions(rapidjson::kFormatSingleLineArray);
    json.StartObject();
    json.Key("groups");
    json.StartArray();
    for (const AlikeNodes& group : overview.groups) {
      json.StartArray();
      for (const config::Node* node : group) json.Int(node->node_id);
      json.EndArray();
    }
    json.EndArray();
    json.Key("devices");
    json.StartArray();
    for (const config::ItemRef& device : devices) json.String(NameOf(device));
    json.EndArray();
    json.Key("routes");
    json.StartArray();
    for (const config::ItemRef& from : devices) {
      json.SetFormatOptions(rapidjson::kFormatDefault);
      json.StartArray();
      json.SetFormatOptions(rapidjson::kFormatSingleLineArray);
      for (const config::ItemRef& to : devices) {
        json.String(config::RouteName(config::RouteBetween(overview.description, from, to)));
      }
      json.EndArray();
    }
    json.SetFormatOptions(rapidjson::kFormatDefault);
    json.EndArray();
    json.EndObject();
  });
}

}  // namespace npulink::cli
