// `config init`.

#include <algorithm>
#include <iostream>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/cli/command.h"
#include "client/cli/config/report.h"
#include "config/blueprint.h"
#include "config/hccn.h"
#include "config/rank_table.h"
#include "config/reader.h"
#include "proto/base/host_names.h"
#include "proto/base/status_macros.h"

namespace npulink::cli {
namespace {

using NewNodes = std::vector<config::Node>;

constexpr uint64_t kDefaultCards = 8;
constexpr uint64_t kMaxNewCards = 64;
constexpr uint64_t kMaxCardGib = 65536;

absl::StatusOr<uint64_t> NumberOr(const Arguments& arguments, const std::string& name,
                                  uint64_t most, uint64_t otherwise) {
  if (!arguments.Flag(name)) return otherwise;
  return arguments.Number(name, 1, most);
}

// A name stays a name, since it is for each daemon to look up.
absl::StatusOr<config::Node> NodeAt(absl::string_view word) {
  if (const auto ip = config::IpAddress::Parse(word)) return config::Node{.address = {.ip = ip}};
  if (const auto host = config::HostPort::Parse(word); host.ok())
    return config::Node{.address = {.ip = host->ip}, .port = host->port};
  const std::pair<std::string, std::string> parts = absl::StrSplit(word, absl::MaxSplits(':', 1));
  int port = config::kDefaultControlPort;
  if (!base::IsHostName(parts.first) ||
      (parts.first != word && !absl::SimpleAtoi(parts.second, &port)) || port < 1 ||
      port > UINT16_MAX) {
    return absl::InvalidArgumentError(
        absl::StrCat("--hosts takes host names or IP addresses, not '", word,
                     "'\nFor example: prefill-1,192.0.2.2:2510"));
  }
  return config::Node{.address = {.text = absl::AsciiStrToLower(parts.first)},
                      .port = static_cast<uint16_t>(port)};
}

// They have no items yet.
absl::StatusOr<NewNodes> NodesOfHosts(const Arguments& arguments) {
  const std::string list = arguments.Flag("--hosts") ? arguments.Text("--hosts") : "127.0.0.1";
  NewNodes nodes;
  std::set<std::string> seen;
  for (const absl::string_view word :
       absl::StrSplit(list, absl::ByAnyChar(", \t\r\n"), absl::SkipEmpty())) {
    ASSIGN_OR_RETURN(config::Node node, NodeAt(word));
    const std::string place = node.control() ? node.control()->ToString()
                                             : absl::StrCat(node.address.text, ":", node.port);
    if (!seen.insert(place).second)
      return absl::InvalidArgumentError(absl::StrCat("--hosts has ", place, " twice"));
    node.node_id = static_cast<int>(nodes.size());
    nodes.push_back(std::move(node));
  }
  if (nodes.empty()) return absl::InvalidArgumentError("--hosts names no host");
  return nodes;
}

absl::StatusOr<NewNodes> NodesOfFlags(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const int cards, NumberOr(arguments, "--cards", kMaxNewCards, kDefaultCards));
  ASSIGN_OR_RETURN(NewNodes nodes, NodesOfHosts(arguments));
  for (config::Node& node : nodes) {
    for (int id = 0; id < cards; ++id) node.items.push_back({.item_id = id, .device_id = id});
  }
  return nodes;
}

absl::StatusOr<NewNodes> NodesOfHccn(const Arguments& arguments) {
  ASSIGN_OR_RETURN(NewNodes nodes, NodesOfHosts(arguments));
  const std::vector<std::string> files = absl::StrSplit(arguments.Text("--hccn"), ',');
  if (files.size() != nodes.size()) {
    return absl::InvalidArgumentError(absl::StrCat("--hccn names ", Counted(files.size(), "file"),
                                                   " and --hosts ", Counted(nodes.size(), "host"),
                                                   "; give one for each"));
  }
  for (config::Node& node : nodes) {
    const std::string& file = files[node.node_id];
    ASSIGN_OR_RETURN(const std::string bytes, Reported(config::LoadBytes(file)));
    ASSIGN_OR_RETURN(const auto cards, Reported(config::ParseHccnConf(bytes, file)));
    if (cards.empty() || cards.size() > kMaxNewCards) {
      return absl::InvalidArgumentError(
          absl::StrCat(file, " gives the addresses of ", Counted(cards.size(), "card"),
                       "\nExpected 1 to ", kMaxNewCards, " lines such as address_0=198.51.100.1"));
    }
    for (const auto& [device_id, ip] : cards) {
      node.items.push_back({static_cast<int>(node.items.size()), device_id, {.ip = ip}});
    }
  }
  return nodes;
}

absl::StatusOr<NewNodes> NodesOfSource(const Arguments& arguments) {
  for (const auto& [source, other] : {std::pair{"--rank-table", "--hccn"},
                                      {"--rank-table", "--hosts"},
                                      {"--rank-table", "--cards"},
                                      {"--hccn", "--cards"}}) {
    if (arguments.Flag(source) && arguments.Flag(other)) {
      return absl::InvalidArgumentError(absl::StrCat("give ", source, " or ", other, ", not both"));
    }
  }
  if (arguments.Flag("--hccn")) return NodesOfHccn(arguments);
  if (!arguments.Flag("--rank-table")) return NodesOfFlags(arguments);
  const std::string& file = arguments.Text("--rank-table");
  ASSIGN_OR_RETURN(const std::string bytes, Reported(config::LoadBytes(file)));
  ASSIGN_OR_RETURN(const auto servers, Reported(config::ParseRankTable(
                                           bytes, file, config::RankTableUse::kWholeCluster)));
  return config::NodesOf(servers);
}

absl::Status ConfigInit(const Arguments& arguments) {
  config::Blueprint blueprint;
  ASSIGN_OR_RETURN(blueprint.nodes, NodesOfSource(arguments));
  ASSIGN_OR_RETURN(blueprint.protocol,
                   arguments.Choice<config::Medium>("--protocol", {{"rdma", config::Medium::kRoce},
                                                                   {"tcp", config::Medium::kTcp}}));
  uint64_t cards = 0;
  for (const config::Node& node : blueprint.nodes) cards = std::max(cards, node.items.size());
  ASSIGN_OR_RETURN(blueprint.planes, arguments.Number("--planes", 0, cards));
  ASSIGN_OR_RETURN(blueprint.mesh, NumberOr(arguments, "--mesh", kMaxNewCards,
                                            arguments.Flag("--rank-table") ? 1 : cards));
  ASSIGN_OR_RETURN(blueprint.memory_gib, arguments.Number("--memory-gib", 1, kMaxCardGib));
  ASSIGN_OR_RETURN(const std::string text,
                   Reported(config::WriteDescription(blueprint), Warnings::kOnlyCount));
  std::cout << text;
  return absl::OkStatus();
}

const Registration kConfigInit({
    .name = "config init",
    .summary = "Print a new file, from flags or from HCCL's files",
    .parameters = {{"--hosts", "HOST[:PORT],...", "A node for each (default: 127.0.0.1:2509)"},
                   {"--protocol", "rdma|tcp", "What carries bytes between nodes", "rdma"},
                   {"--cards", "N", "Cards in each node (default: 8)"},
                   {"--planes", "N",
                    "Put card i in plane i mod N; with 0, all cards reach each other", "0"},
                   {"--mesh", "N",
                    "Cards in each HCCS mesh (default: all; from a rank table, no mesh)"},
                   {"--memory-gib", "N", "Each card's memory", "64"},
                   {"--rank-table", "FILE", "Take the hosts and cards from an HCCL rank table"},
                   {"--hccn", "FILE,...", "Take the cards from each host's hccn.conf"},
                   AlwaysJsonFlag()},
    .run = ConfigInit,
});

}  // namespace
}  // namespace npulink::cli
