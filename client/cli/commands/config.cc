// The `config` commands that read a cluster description.

#include <algorithm>
#include <iostream>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/cli/command.h"
#include "client/cli/config/matrix.h"
#include "client/cli/config/overview.h"
#include "client/cli/config/picture.h"
#include "client/cli/config/report.h"
#include "client/cli/output/json.h"
#include "client/cli/output/text.h"
#include "config/rank_table.h"
#include "config/reader.h"
#include "config/route.h"
#include "config/text.h"
#include "proto/base/status_macros.h"
#include "proto/base/text.h"

namespace npulink::cli {
namespace {

using Severity = config::Diagnostic::Severity;

absl::StatusOr<config::Description> LoadNamedFile(const Arguments& arguments) {
  return Reported(config::LoadDescription(arguments.Text("FILE")), Warnings::kOnlyCount);
}

void WriteProblems(const std::vector<config::Diagnostic>& problems, Severity severity,
                   JsonWriter& json) {
  json.Key(severity == Severity::kError ? "errors" : "warnings");
  json.StartArray();
  for (const config::Diagnostic& problem : problems) {
    if (problem.severity != severity) continue;
    json.StartObject();
    json.Key("file");
    json.String(problem.file);
    json.Key("line");
    json.Uint(problem.position.line);
    json.Key("column");
    json.Uint(problem.position.column);
    json.Key("path");
    json.String(problem.path);
    json.Key("cause");
    json.String(problem.cause);
    json.EndObject();
  }
  json.EndArray();
}

// Says what carries payload between the nodes of each cluster, as far as the file can tell.
std::vector<std::string> PathsOf(const config::Description& description) {
  struct Tally {
    size_t nodes = 0;
    size_t least_nics = SIZE_MAX;
    bool card_addresses = false;
    bool roce = true;
  };
  std::vector<Tally> clusters(description.clusters.size());
  for (const config::Node& node : description.nodes) {
    Tally& tally = clusters[node.cluster];
    ++tally.nodes;
    tally.least_nics = std::min(tally.least_nics, node.host_nics.size());
    tally.card_addresses |= std::ranges::any_of(
        node.items, [](const auto& item) { return item.address.ip.has_value(); });
    tally.roce &= description.AsksForRoce(node);
  }
  std::vector<std::string> paths;
  for (const Tally& tally : clusters) {
    if (tally.nodes < 2) continue;
    std::string& path = paths.emplace_back(
        absl::StrCat("Between nodes, bytes go over ", tally.roce ? "RoCE" : "TCP", " on "));
    if (tally.least_nics > 0) {
      absl::StrAppend(&path, Counted(tally.least_nics, "host NIC"), ".");
    } else if (tally.card_addresses) {
      absl::StrAppend(
          &path,
          "the cards' addresses, if the host has them.\nIt has none of an Ascend card's, and then "
          "uses only the node's own address.\nList its fast NICs in host_nic_list.");
    } else {
      absl::StrAppend(&path, "each node's own address.");
    }
  }
  return paths;
}

absl::Status ConfigCheck(const Arguments& arguments) {
  config::Reading<config::Description> reading = config::LoadDescription(arguments.Text("FILE"));
  if (arguments.Flag("--strict")) {
    for (config::Diagnostic& problem : reading.diagnostics) problem.severity = Severity::kError;
  }
  absl::Status verdict = ReportProblems(reading.diagnostics, Warnings::kShow);
  const config::Description description = std::move(reading.value).value_or(config::Description());
  const Totals totals(description);

  if (arguments.Flag("--json")) {
    PrintJson([&](JsonWriter& json) {
      json.StartObject();
      for (const auto& [name, count] : {std::pair{"clusters", totals.clusters},
                                        {"nodes", totals.nodes},
                                        {"devices", totals.devices},
                                        {"planes", totals.planes}}) {
        json.Key(name);
        json.Uint64(count);
      }
      json.Key("paths");
      json.StartArray();
      for (const std::string& path : PathsOf(description)) json.String(path);
      json.EndArray();
      WriteProblems(reading.diagnostics, Severity::kWarning, json);
      WriteProblems(reading.diagnostics, Severity::kError, json);
      json.EndObject();
    });
  } else if (verdict.ok()) {
    std::cout << "Valid: " << totals.ToString() << "; "
              << Counted(reading.diagnostics.size(), "warning") << ".\n";
    for (const std::string& path : PathsOf(description)) std::cout << path << '\n';
  }
  return verdict;
}

absl::StatusOr<const config::Node*> NodeWithId(const config::Description& description, int id) {
  if (const config::Node* node = description.FindNode(id)) return node;
  std::vector<int> ids(description.nodes.size());
  std::ranges::transform(description.nodes, ids.begin(), &config::Node::node_id);
  return absl::InvalidArgumentError(
      absl::StrCat("there is no node ", id, "; the file has ", IdRanges(ids)));
}

absl::StatusOr<config::ItemRef> NamedDevice(const config::Description& description,
                                            const std::string& name) {
  const std::vector<absl::string_view> parts = absl::StrSplit(name, ':');
  int node_id = 0;
  int item_id = 0;
  if (parts.size() != 2 || !absl::SimpleAtoi(parts[0], &node_id) ||
      !absl::SimpleAtoi(parts[1], &item_id)) {
    return absl::InvalidArgumentError(
        absl::StrCat("a device must be NODE:ITEM, such as 0:1, not '", name, "'"));
  }
  ASSIGN_OR_RETURN(const config::Node* const node, NodeWithId(description, node_id));
  if (node->FindItem(item_id) != nullptr) return config::ItemRef{*node, item_id};
  std::vector<int> ids(node->items.size());
  std::ranges::transform(node->items, ids.begin(), &config::Item::item_id);
  return absl::InvalidArgumentError(absl::StrCat("node ", node_id, " has no item ", item_id,
                                                 "; it has ",
                                                 ids.empty() ? "none" : IdRanges(ids)));
}

absl::Status ConfigRoute(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const config::Description description, LoadNamedFile(arguments));
  ASSIGN_OR_RETURN(const config::ItemRef from, NamedDevice(description, arguments.Text("FROM")));
  ASSIGN_OR_RETURN(const config::ItemRef to, NamedDevice(description, arguments.Text("TO")));
  const config::RouteReport report = config::ExplainRoute(description, from, to);
  if (arguments.Flag("--json")) {
    PrintJson([&](JsonWriter& json) {
      json.StartObject();
      json.Key("route");
      json.String(config::RouteName(report.route));
      json.Key("bits_per_second");
      report.bits_per_second ? json.Uint64(*report.bits_per_second) : json.Null();
      json.Key("reason");
      json.String(base::Printable(report.reason));
      json.EndObject();
    });
    return absl::OkStatus();
  }
  std::cout << config::RouteName(report.route);
  if (report.bits_per_second) {
    std::cout << ' ' << Bandwidth(*report.bits_per_second);
  } else if (report.route != config::Route::kLocal && report.route != config::Route::kUnreachable) {
    std::cout << " (no bandwidth given)";
  }
  for (const std::string& line : Wrap(report.reason, kColumns)) std::cout << '\n' << line;
  std::cout << '\n';
  return absl::OkStatus();
}

absl::StatusOr<std::vector<const config::Node*>> ChosenNodes(const config::Description& description,
                                                             const std::string& list) {
  std::vector<const config::Node*> nodes;
  for (const absl::string_view word : absl::StrSplit(list, ',', absl::SkipWhitespace())) {
    int id = 0;
    if (!absl::SimpleAtoi(word, &id) || nodes.size() == Overview::kMaxGroups) {
      return absl::InvalidArgumentError(absl::StrCat("--nodes must be up to ", Overview::kMaxGroups,
                                                     " node ids, such as 0,5, not '", list, "'"));
    }
    ASSIGN_OR_RETURN(const config::Node* const node, NodeWithId(description, id));
    if (std::ranges::count(nodes, node) == 0) nodes.push_back(node);
  }
  return nodes;
}

absl::Status ConfigShow(const Arguments& arguments) {
  if (arguments.Flag("--svg") && arguments.Flag("--json")) {
    return absl::InvalidArgumentError("give --svg or --json, not both");
  }
  ASSIGN_OR_RETURN(const config::Description description, LoadNamedFile(arguments));
  ASSIGN_OR_RETURN(const auto chosen, ChosenNodes(description, arguments.Text("--nodes")));
  const Overview overview = Overview::Of(description, chosen);
  if (arguments.Flag("--svg")) {
    ASSIGN_OR_RETURN(const std::string svg, DrawSvg(overview));
    std::cout << svg;
  } else if (arguments.Flag("--json")) {
    PrintMatrixJson(overview);
  } else {
    PrintMatrix(overview);
  }
  return absl::OkStatus();
}

absl::Status ConfigFormat(const Arguments& arguments) {
  const std::string& file = arguments.Text("FILE");
  ASSIGN_OR_RETURN(const std::string bytes, Reported(config::LoadBytes(file)));
  ASSIGN_OR_RETURN(const std::string text,
                   Reported(config::FormatDescription(bytes, file), Warnings::kOnlyCount));
  std::cout << text;
  return absl::OkStatus();
}

absl::Status ConfigRankTable(const Arguments& arguments) {
  using Version = config::RankTableVersion;
  ASSIGN_OR_RETURN(const Version version,
                   arguments.Choice<Version>("--table-version", {{"1.0", Version::kServers},
                                                                 {"1.2", Version::kSuperPods}}));
  ASSIGN_OR_RETURN(const config::Description description, LoadNamedFile(arguments));
  ASSIGN_OR_RETURN(const std::string text, config::WriteRankTable(description, version));
  std::cout << text;
  return absl::OkStatus();
}

Parameter DescriptionFile() { return {"FILE", "", "A numa_config.json"}; }

const Registration kConfig({
    .name = "config",
    .summary = "Check, show and write numa_config.json",
});

const Registration kConfigCheck({
    .name = "config check",
    .summary = "Report every problem in a file",
    .parameters = {DescriptionFile(), {"--strict", "", "Make every warning an error"}, JsonFlag()},
    .run = ConfigCheck,
});

const Registration kConfigRoute({
    .name = "config route",
    .summary = "Say how one device reaches another, and why",
    .parameters = {DescriptionFile(),
                   {"FROM", "", "A device, as NODE:ITEM"},
                   {"TO", "", "Another, as NODE:ITEM"},
                   JsonFlag()},
    .run = ConfigRoute,
});

const Registration kConfigShow({
    .name = "config show",
    .summary = "Print the link matrix, or draw the cluster",
    .parameters = {DescriptionFile(),
                   {"--svg", "", "Print a picture; needs Graphviz"},
                   {"--nodes", "ID,...", "Show only these nodes"},
                   JsonFlag()},
    .run = ConfigShow,
});

const Registration kConfigFormat({
    .name = "config format",
    .summary = "Print a file as strict, canonical JSON",
    .parameters = {DescriptionFile(), AlwaysJsonFlag()},
    .run = ConfigFormat,
});

const Registration kConfigRankTable({
    .name = "config rank-table",
    .summary = "Print a file's devices as an HCCL rank table",
    .parameters = {DescriptionFile(),
                   {"--table-version", "V", "1.0, or 1.2 with a super pod for each cluster", "1.0"},
                   AlwaysJsonFlag()},
    .run = ConfigRankTable,
});

}  // namespace
}  // namespace npulink::cli
