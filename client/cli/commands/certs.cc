// `certs`.

#include <iostream>
#include <set>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/cli/certs/authority.h"
#include "client/cli/command.h"
#include "client/cli/config/report.h"
#include "client/cli/output/json.h"
#include "client/cli/output/text.h"
#include "config/reader.h"
#include "config/resolver.h"
#include "proto/base/host_names.h"
#include "proto/base/status_macros.h"

namespace npulink::cli {
namespace {

using Holders = std::set<config::IpAddress>;

absl::StatusOr<Holders> HoldersInList(const std::string& list) {
  Holders holders;
  for (const absl::string_view word :
       absl::StrSplit(list, absl::ByAnyChar(", \t\r\n"), absl::SkipEmpty())) {
    ASSIGN_OR_RETURN(const std::string numeric, base::ResolveHost(word));
    const std::optional<config::IpAddress> ip = config::IpAddress::Parse(numeric);
    if (!ip || ip->is_wildcard()) {
      return absl::InvalidArgumentError(
          absl::StrCat("--hosts takes nodes' names or IP addresses, not '", word,
                       "'\nFor example: 192.0.2.1,192.0.2.2"));
    }
    holders.insert(*ip);
  }
  if (holders.empty()) return absl::InvalidArgumentError("--hosts names no host");
  return holders;
}

absl::StatusOr<Holders> HoldersInFile(const std::string& path) {
  ASSIGN_OR_RETURN(config::Description description,
                   Reported(config::LoadDescription(path), Warnings::kOnlyCount));
  for (const config::Diagnostic& failure : config::Resolver().Resolve(description, path))
    std::cerr << ForTerminal(failure.ToString()) << '\n';
  Holders holders;
  for (const config::Node& node : description.nodes) {
    if (!node.address.ip || node.address.ip->is_wildcard()) {
      return absl::InvalidArgumentError(
          absl::StrCat(path, ": the ipaddr of node ", node.node_id,
                       " is not one host's IP address; correct it, or use --hosts"));
    }
    holders.insert(*node.address.ip);
  }
  return holders;
}

absl::Status Certs(const Arguments& arguments) {
  if (!arguments.Flag("--out") || arguments.Flag("--config") == arguments.Flag("--hosts")) {
    return absl::InvalidArgumentError(
        "give --out FOLDER, and either --config FILE or --hosts HOST");
  }
  ASSIGN_OR_RETURN(const int days, arguments.Number("--days", 1, Authority::kDays));
  ASSIGN_OR_RETURN(const Holders holders, arguments.Flag("--hosts")
                                              ? HoldersInList(arguments.Text("--hosts"))
                                              : HoldersInFile(arguments.Text("--config")));
  ASSIGN_OR_RETURN(const Authority authority, Authority::In(arguments.Text("--out")));
  std::vector<Issued> all = {authority.own()};
  for (const config::IpAddress& ip : holders) {
    ASSIGN_OR_RETURN(all.emplace_back(), authority.Certify(ip, days));
  }

  if (arguments.Flag("--json")) {
    PrintJson([&](JsonWriter& json) {
      json.StartArray();
      for (const Issued& issued : all) {
        json.StartObject();
        json.Key("for");
        json.String(issued.holder);
        json.Key("folder");
        json.String(issued.folder);
        json.Key("new");
        json.Bool(issued.is_new);
        json.EndObject();
      }
      json.EndArray();
    });
    return absl::OkStatus();
  }
  Table table({"FOR", "FILES", "FOLDER"});
  for (const Issued& issued : all) {
    table.Add({issued.holder, issued.is_new ? "new" : "kept", issued.folder});
  }
  std::cout << table << "\nCopy each node's folder to that node, and give it to npulinkd as "
            << "--tls-dir.\nKeep ca.key off the nodes.\n";
  return absl::OkStatus();
}

const Registration kCerts({
    .name = "certs",
    .summary = "Make a test CA, and a certificate for each node",
    .parameters = {{"--out", "FOLDER", "Where they go. A CA that is there is used again."},
                   {"--config", "FILE", "For the nodes of this numa_config.json"},
                   {"--hosts", "HOST,...", "For these hosts instead"},
                   {"--days", "N", "How long the nodes' certificates last", "365"},
                   JsonFlag()},
    .run = Certs,
});

}  // namespace
}  // namespace npulink::cli
