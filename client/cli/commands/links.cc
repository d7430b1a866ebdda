// `links`, `link` and `unlink`.

#include <algorithm>
#include <iostream>
#include <limits>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/command.h"
#include "client/cli/output/json.h"
#include "client/cli/output/rails.h"
#include "client/cli/output/text.h"
#include "client/core/control/control.h"
#include "npulink/v1/operator.pb.h"
#include "proto/base/host_names.h"
#include "proto/base/status_macros.h"
#include "proto/base/text.h"

namespace npulink::cli {
namespace {

using absl::StrCat;

Table LinkTable(const v1::ListLinksResponse& list) {
  Table table({"ID", "CLUSTER", "REMOTE", "AT", "STATE", "ROUTE", "PAYLOAD", "RECEIVED", "SENT"});
  for (const v1::LinkInfo& link : list.links()) {
    // Random ids have up to twenty digits, and would break every row.
    constexpr size_t kIdColumns = 7;
    const std::string own = StrCat(link.cluster_id());
    const std::string remote = StrCat(link.remote_cluster_id());
    std::vector<std::string> notes;
    if (!link.reason().empty()) notes.push_back(link.reason());
    if (std::max(own.size(), remote.size()) > kIdColumns)
      notes.push_back(StrCat("cluster ", own, " to cluster ", remote));
    table.Add(
        {StrCat(link.id()), Clip(own, kIdColumns), Clip(remote, kIdColumns),
         link.remote_name().empty() ? StrCat("node ", link.remote_node_id()) : link.remote_name(),
         absl::AsciiStrToLower(v1::ChannelState_Name(link.state())),
         link.route().empty() ? "-" : StrCat(link.route(), "/", link.transport()),
         Protection(link.rails()), Bytes(link.bytes_received()), Bytes(link.bytes_sent())},
        absl::StrJoin(notes, "; "));
  }
  return table;
}

absl::Status Links(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const auto control, internal::Control::Connect(arguments.Text("--socket")));
  v1::ListLinksResponse list;
  RETURN_IF_ERROR(control->Call(v1::ListLinksRequest(), list));
  if (arguments.Flag("--json")) {
    PrintJsonArray(list.links());
  } else if (list.links().empty()) {
    std::cout << "No links.\n";
  } else {
    std::cout << LinkTable(list);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::chrono::milliseconds> TimeoutIn(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const uint64_t seconds, arguments.Number("--timeout", 1, 3600));
  return std::chrono::seconds(seconds);
}

absl::Status Link(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const std::chrono::milliseconds timeout, TimeoutIn(arguments));
  ASSIGN_OR_RETURN(const std::string from, base::ResolveHostPort(arguments.Text("FROM")));
  ASSIGN_OR_RETURN(const std::string to, base::ResolveHostPort(arguments.Text("TO")));
  v1::OperatorLinkRequest request;
  request.set_from(base::Printable(from));
  request.set_to(base::Printable(to));
  request.set_timeout_ms(timeout.count());
  if (arguments.Flag("--session")) {
    ASSIGN_OR_RETURN(const uint32_t session, arguments.Number("--session", 1, UINT32_MAX));
    request.set_session_id(session);
  }
  ASSIGN_OR_RETURN(const auto control, internal::Control::Connect(arguments.Text("--socket")));
  v1::OperatorLinkResponse response;
  RETURN_IF_ERROR(control->Call(request, response, timeout + internal::kControlTimeout));
  const v1::LinkInfo& link = response.link();
  if (arguments.Flag("--json")) {
    PrintJson([&](JsonWriter& json) { WriteMessage(link, json); });
  } else {
    std::cout << "Link " << link.id() << " joins cluster " << link.cluster_id() << " to cluster "
              << link.remote_cluster_id() << ".\n";
  }
  return absl::OkStatus();
}

absl::Status RemoveLink(const internal::Control& control, uint64_t id, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const std::chrono::milliseconds timeout, TimeoutIn(arguments));
  if (!arguments.Flag("--graceful")) {
    v1::ForceUnlinkRequest request;
    request.set_id(id);
    v1::ForceUnlinkResponse response;
    return control.Call(request, response);
  }
  v1::OperatorUnlinkRequest request;
  request.set_id(id);
  request.set_timeout_ms(timeout.count());
  v1::OperatorUnlinkResponse response;
  return control.Call(request, response, timeout + internal::kControlTimeout);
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
  RETURN_IF_ERROR(RemoveLink(*control, id, arguments));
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

const Registration kLink({
    .name = "link",
    .summary = "Link an endpoint of this node to another",
    .parameters = {{"FROM", "", "The cluster id or name of this node's endpoint"},
                   {"TO", "", "The other's name, as HOST:PORT, or its cluster id"},
                   {"--session", "N", "The session of FROM, where several have it"},
                   {"--timeout", "S", "The most seconds to wait", "5"},
                   SocketOption(),
                   JsonFlag()},
    .run = Link,
});

const Registration kUnlink({
    .name = "unlink",
    .summary = "Force one end of a link closed, or close both",
    .parameters = {{"ID", "", "The link's id, from `npulink links`"},
                   {"--graceful", "", "Let this end's transfers finish, and then remove both ends"},
                   {"--timeout", "S", "With that, the most seconds to wait", "5"},
                   SocketOption(),
                   JsonFlag()},
    .run = Unlink,
});

}  // namespace
}  // namespace npulink::cli
