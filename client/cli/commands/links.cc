// `links` and `unlink`.

#include <algorithm>
#include <iostream>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/cli/command.h"
#include "client/cli/output/json.h"
#include "client/cli/output/rails.h"
#include "client/cli/output/text.h"
#include "client/core/control/control.h"
#include "npulink/v1/operator.pb.h"
#include "proto/base/status_macros.h"

namespace npulink::cli {
namespace {

using absl::StrCat;

Table LinkTable(const v1::ListLinksResponse& list) {
  Table table({"ID", "CLUSTER", "REMOTE", "AT", "STATE", "ROUTE", "PAYLOAD", "RECEIVED", "SENT"});
  for (const v1::LinkInfo& link : list.links()) {
    table.Add(
        {StrCat(link.id()), StrCat(link.cluster_id()), StrCat(link.remote_cluster_id()),
         link.remote_name().empty() ? StrCat("node ", link.remote_node_id()) : link.remote_name(),
         absl::AsciiStrToLower(v1::ChannelState_Name(link.state())),
         link.route().empty() ? "-" : StrCat(link.route(), "/", link.transport()),
         Protection(link.rails()), Bytes(link.bytes_received()), Bytes(link.bytes_sent())},
        link.reason());
  }
  return table;
}

absl::Status Links(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const auto control, internal::Control::Connect(arguments.Text("--socket")));
  v1::ListLinksResponse list;
  RETURN_IF_ERROR(control->Call(v1::ListLinksRequest(), list));
  if (arguments.Flag("--json")) {
    PrintJson([&](JsonWriter& json) {
      json.StartArray();
      for (const v1::LinkInfo& link : list.links()) WriteMessage(link, json);
      json.EndArray();
    });
  } else if (list.links().empty()) {
    std::cout << "No links.\n";
  } else {
    std::cout << LinkTable(list);
  }
  return absl::OkStatus();
}

absl::Status Unlink(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const uint64_t id,
                   arguments.Number("ID", 0, std::numeric_limits<uint64_t>::max()));
  ASSIGN_OR_RETURN(const auto control, internal::Control::Connect(arguments.Text("--socket")));
  v1::ListLinksResponse list;
  RETURN_IF_ERROR(control->Call(v1::ListLinksRequest(), list));
  const auto link = std::find_if(list.links().begin(), list.links().end(),
                                 [&](const v1::LinkInfo& listed) { return listed.id() == id; });
  if (link == list.links().end()) {
    return absl::NotFoundError(StrCat("there is no link ", id, "; `npulink links` shows the ids"));
  }
  v1::ForceUnlinkRequest request;
  request.set_id(id);
  v1::ForceUnlinkResponse response;
  RETURN_IF_ERROR(control->Call(request, response));
  if (arguments.Flag("--json")) {
    PrintJson([&](JsonWriter& json) { WriteMessage(*link, json); });
  } else {
    std::cout << "Unlinked cluster " << link->cluster_id() << " from cluster "
              << link->remote_cluster_id() << ".\n";
  }
  return absl::OkStatus();
}

const Registration kLinks({
    .name = "links",
    .summary = "List the ends of links on this node",
    .parameters = {SocketOption(), JsonFlag()},
    .run = Links,
});

const Registration kUnlink({
    .name = "unlink",
    .summary = "Force one end of a link closed",
    .parameters = {{"ID", "", "The link's id, from `npulink links`"}, SocketOption(), JsonFlag()},
    .run = Unlink,
});

}  // namespace
}  // namespace npulink::cli
