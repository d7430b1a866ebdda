#include "client/cli/config/picture.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/config/graphviz.h"
#include "config/text.h"
#include "proto/base/text.h"

namespace npulink::cli {
namespace {

constexpr double kCardSize = 30;
constexpr double kCardPitch = 46;
constexpr double kPadding = 14;
constexpr double kCaptionHeight = 58;
constexpr double kMinBoxWidth = 290;
constexpr double kBoxGap = 34;
constexpr double kPlanePitch = 20;
constexpr double kPlaneLabelWidth = 100;
constexpr size_t kMaxDrawnPlanes = 64;

constexpr const char* kQuietText = R"(fontsize=10 fontcolor="#52606d")";
constexpr const char* kHccsColour = "#2f855a";
// Told apart by most people who are colour-blind, too.
constexpr std::array kPlaneColours = {"#0072b2", "#d55e00", "#882e72", "#b8860b",
                                      "#1b9aaa", "#cc6699", "#4d4d9f", "#6b6b6b"};

std::string Ink(const char* colour) {
  return absl::StrFormat(R"(color="%s" fillcolor="%s" fontcolor="%s" )", colour, colour, colour);
}

std::string RateText(const char* name, const config::Rate& rate) {
  return rate.bits_per_second ? absl::StrCat(name, " ", Bandwidth(*rate.bits_per_second)) : name;
}

struct CardArc {
  // Places in the row of cards.
  size_t left = 0;
  size_t right = 0;
  bool is_hccs = false;

  double rise() const { return 11 * std::pow(static_cast<double>(right - left), 0.85); }
};

// One node, or a stack of alike ones.
struct NodeBox {
  NodeBox(const config::Description& description, const AlikeNodes& nodes);

  absl::Span<const config::Item> items;
  bool is_stack = false;
  std::array<std::string, 3> caption;
  std::vector<CardArc> arcs;
  double width = kMinBoxWidth;
  double height = 0;
};

NodeBox::NodeBox(const config::Description& description, const AlikeNodes& nodes)
    : items(Overview::ShownItems(*nodes[0])), is_stack(nodes.size() > 1) {
  const config::Node& node = *nodes[0];
  const config::NodeType& type = description.TypeOf(node);
  std::map<int, size_t> place;
  for (const config::Item& item : items) place.emplace(item.item_id, place.size());
  double rise = 0;
  std::set<std::tuple<int, int, bool>> drawn;
  std::map<config::Medium, std::string> links;
  for (const config::LinkGroup& group : type.links) {
    const bool is_hccs = group.rate.medium == config::Medium::kHccs;
    for (const auto& [left, right] : group.pairs) {
      if (!place.contains(left) || !place.contains(right)) continue;
      if (!drawn.emplace(left, right, is_hccs).second) continue;
      arcs.push_back({place[left], place[right], is_hccs});
      rise = std::max(rise, arcs.back().rise());
      links.emplace(group.rate.medium,
                    RateText(is_hccs ? "arcs: HCCS" : "dashes: PCIE", group.rate));
    }
  }
  for (const auto& [medium, text] : links) {
    absl::StrAppend(&caption[2], caption[2].empty() ? "" : ", ", text);
  }
  if (type.has_pcie && arcs.size() < items.size() * (items.size() - 1) / 2) {
    absl::StrAppend(&caption[2], arcs.empty() ? "cards are joined by PCIE" : "; other pairs: PCIE");
  }
  if (items.empty()) caption[2] = "no cards";

  caption[0] = absl::StrCat(
      NodesName(nodes), "  \u00b7  ",
      is_stack ? absl::StrCat(nodes.size(), " alike") : base::Abridge(AddressText(node.address)));
  caption[1] = base::Abridge(node.type_name);
  const std::string& card = description.ItemTypeOf(node).name;
  if (!card.empty() && !items.empty()) {
    absl::StrAppend(&caption[1], "  \u00b7  ", node.items.size(), " \u00d7 ", base::Abridge(card));
  }
  width = std::max({width, kCardPitch * items.size() + 2 * kPadding, 8.0 * caption[0].size(),
                    6.5 * caption[1].size(), 5.5 * caption[2].size()});
  height = kCaptionHeight + rise + kCardSize + 2 * kPadding;
}

struct PlaneBar {
  std::string label;
  // Null for the network of a cluster that has no planes.
  const config::Plane* plane = nullptr;
  const char* colour = "";
  double y = 0;

  bool Joins(const config::Item& item) const {
    return plane == nullptr || std::ranges::binary_search(plane->items, item.item_id);
  }
};

// `edge` is the middle of the side that faces the planes; `away` is -1 above them, and 1 below.
void DrawBox(const NodeBox& box, Point edge, double away, const std::vector<PlaneBar>& bars,
             Canvas& canvas) {
  const double middle = edge.y + away * box.height / 2;
  for (int sheet = box.is_stack ? 2 : 0; sheet >= 0; --sheet) {
    canvas.Shape({edge.x + 6 * sheet, middle + away * 6 * sheet}, box.width, box.height,
                 R"(style="filled,rounded" fillcolor="#f5f7fa" color="#9aa5b1")");
  }
  const double top = away < 0 ? edge.y - box.height : edge.y + box.height - kCaptionHeight - 6;
  canvas.Text({edge.x, top + 17}, box.caption[0], R"(fontname="Helvetica-Bold" fontsize=13)");
  canvas.Text({edge.x, top + 34}, box.caption[1], kQuietText);
  canvas.Text({edge.x, top + 48}, box.caption[2], kQuietText);

  const auto card_x = [&](size_t place) {
    return edge.x + kCardPitch * (place - (box.items.size() - 1) / 2.0);
  };
  const double near = edge.y + away * kPadding;
  const double far = near + away * kCardSize;
  for (const CardArc& arc : box.arcs) {
    canvas.Line({card_x(arc.left), far}, {card_x(arc.right), far},
                absl::StrCat(arc.is_hccs ? Ink(kHccsColour) : R"(color="#7b8794" style=dashed )",
                             "penwidth=", box.arcs.size() > 32 ? 0.5 : 1.1),
                -away * arc.rise());
  }
  for (size_t place = 0; place < box.items.size(); ++place) {
    const config::Item& item = box.items[place];
    std::vector<const PlaneBar*> joined;
    for (const PlaneBar& bar : bars) {
      if (bar.Joins(item)) joined.push_back(&bar);
    }
    const char* const outline = joined.size() == 1 ? joined[0]->colour : "#3e4c59";
    canvas.Shape(
        {card_x(place), (near + far) / 2}, kCardSize, kCardSize,
        absl::StrFormat(R"(fixedsize=shape fillcolor=white penwidth=1.5 color="%s")", outline),
        absl::StrCat(item.item_id));
    // The wires from above keep left and those from below right, so that no two run together.
    const double step = kCardSize / (2.0 * joined.size() + 1);
    for (size_t i = 0; i < joined.size(); ++i) {
      const Point joint = {card_x(place) + away * step * (i + 0.5), joined[i]->y};
      canvas.Line({joint.x, near}, joint, Ink(joined[i]->colour) + "penwidth=1.2");
      canvas.Shape(joint, 7, 7, Ink(joined[i]->colour) + "shape=circle");
    }
  }
}

std::vector<PlaneBar> BarsOf(const config::Description& description, size_t cluster) {
  std::vector<PlaneBar> bars;
  for (const config::Plane& plane : description.clusters[cluster].planes) {
    if (bars.size() == kMaxDrawnPlanes) break;
    bars.push_back({absl::StrCat("plane ", plane.plane_id), &plane,
                    kPlaneColours[bars.size() % kPlaneColours.size()]});
  }
  if (bars.empty()) bars.push_back({"network", nullptr, kPlaneColours[0]});
  return bars;
}

// Draws from `top` down, and returns the corner opposite the origin.
Point DrawCluster(const config::Description& description, size_t cluster,
                  const std::vector<NodeBox>& boxes, double top, Canvas& canvas) {
  // Even boxes stand above the planes, and odd ones beneath them.
  std::array<double, 2> heights{};
  std::vector<double> widths((boxes.size() + 1) / 2);
  for (size_t i = 0; i < boxes.size(); ++i) {
    heights[i % 2] = std::max(heights[i % 2], boxes[i].height + (boxes[i].is_stack ? 12 : 0));
    widths[i / 2] = std::max(widths[i / 2], boxes[i].width);
  }
  double right = kPlaneLabelWidth;
  for (const double width : widths) right += width + kBoxGap;
  right -= kBoxGap;
  const double middle = (kPlaneLabelWidth + right) / 2;

  const config::Cluster& settings = description.clusters[cluster];
  const bool is_tcp = settings.protocol.medium == config::Medium::kTcp;
  std::string heading = absl::StrCat("cluster ", cluster, "  \u00b7  ",
                                     RateText(is_tcp ? "TCP" : "RDMA", settings.protocol));
  if (settings.planes.size() > kMaxDrawnPlanes) {
    absl::StrAppend(&heading, "  \u00b7  the first ", kMaxDrawnPlanes, " planes");
  }
  canvas.Text({middle, top + 10}, heading, "fontsize=12");

  const double upper_edge = top + 28 + heights[0];
  double y = upper_edge + 6;
  std::vector<PlaneBar> bars = BarsOf(description, cluster);
  for (PlaneBar& bar : bars) {
    bar.y = y += kPlanePitch;
    canvas.Shape({middle, y}, right - kPlaneLabelWidth, 2, Ink(bar.colour));
    canvas.Text({kPlaneLabelWidth - 8 - 3.2 * bar.label.size(), y}, bar.label, Ink(bar.colour));
  }
  const double lower_edge = y + kPlanePitch + 6;

  double left = kPlaneLabelWidth;
  for (size_t i = 0; i < boxes.size(); ++i) {
    const bool above = i % 2 == 0;
    DrawBox(boxes[i], {left + widths[i / 2] / 2, above ? upper_edge : lower_edge}, above ? -1 : 1,
            bars, canvas);
    if (!above) left += widths[i / 2] + kBoxGap;
  }
  return {right, lower_edge + heights[1]};
}

}  // namespace

absl::StatusOr<std::string> DrawSvg(const Overview& overview) {
  const config::Description& description = overview.description;
  std::map<size_t, std::vector<AlikeNodes>> clusters;
  for (const AlikeNodes& group : overview.shown()) clusters[group[0]->cluster].push_back(group);

  Canvas canvas;
  Point corner;
  for (auto& [cluster, groups] : clusters) {
    // The planes of a lone stack would seem to lead nowhere.
    if (groups.size() == 1 && groups[0].size() > 1) {
      groups.push_back(AlikeNodes(groups[0].begin() + 1, groups[0].end()));
      groups[0].resize(1);
    }
    std::vector<NodeBox> boxes;
    for (const AlikeNodes& group : groups) boxes.emplace_back(description, group);
    const Point end = DrawCluster(description, cluster, boxes, corner.y + 16, canvas);
    corner = {std::max(corner.x, end.x), end.y};
  }
  const double middle = (kPlaneLabelWidth + corner.x) / 2;
  canvas.Text({middle, 0}, Totals(description).ToString(),
              R"(fontname="Helvetica-Bold" fontsize=15)");
  const std::string omissions = overview.Omissions();
  if (!omissions.empty()) canvas.Text({middle, corner.y + 24}, omissions, kQuietText);
  return canvas.ToSvg();
}

}  // namespace npulink::cli
