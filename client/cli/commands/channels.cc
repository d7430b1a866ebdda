#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/cli/command.h"
#include "client/cli/output/json.h"
#include "client/cli/output/text.h"
#include "client/core/control/control.h"
#include "npulink/v1/operator.pb.h"
#include "proto/base/status_macros.h"

namespace npulink::cli {
namespace {

using absl::StrCat;

constexpr uint32_t kChannelsPerPage = 10'000;
// A person reads no more than this. --json has them all.
constexpr uint32_t kChannelsInTable = 1000;

std::string StateOf(const v1::ChannelInfo& channel) {
  return absl::AsciiStrToLower(v1::ChannelState_Name(channel.state()));
}

std::string LabelOf(const v1::ChannelInfo& channel) {
  if (!channel.link()) return channel.name();
  return channel.name().empty() ? "link" : StrCat("link to ", channel.name());
}

void PrintChannelRows(const v1::ListChannelsResponse& list) {
  if (list.channels().empty()) {
    std::cout << "No channels.\n";
    return;
  }
  Table table({"ID", "SESSION", "KEY", "STATE", "NODE", "ROUTE", "IN", "OUT"});
  for (const v1::ChannelInfo& channel : list.channels()) {
    const bool met = !channel.route().empty();
    table.Add({StrCat(channel.id()), StrCat(channel.session()), LabelOf(channel), StateOf(channel),
               met ? StrCat(channel.remote_node_id()) : "-",
               met ? StrCat(channel.route(), "/", channel.transport()) : "-",
               Bytes(channel.bytes_received()), Bytes(channel.bytes_sent())},
              channel.reason());
  }
  std::cout << table;
  if (list.remaining() > 0) std::cout << list.remaining() << " more; --json lists them all.\n";
}

absl::Status PrintChannelTable(const internal::Control& control) {
  v1::ListChannelsRequest request;
  request.set_limit(kChannelsInTable);
  v1::ListChannelsResponse list;
  RETURN_IF_ERROR(control.Call(request, list));
  PrintChannelRows(list);
  return absl::OkStatus();
}

absl::Status PrintOneChannel(const internal::Control& control, const Arguments& arguments) {
  if (arguments.Flag("--watch")) return absl::InvalidArgumentError("give ID or --watch, not both");
  ASSIGN_OR_RETURN(const uint64_t id, arguments.Number("ID", 0, UINT64_MAX));
  v1::GetChannelRequest request;
  request.set_id(id);
  v1::GetChannelResponse response;
  RETURN_IF_ERROR(control.Call(request, response));
  v1::ListChannelsResponse list;
  *list.add_channels() = response.channel();
  arguments.Flag("--json") ? PrintJsonArray(list.channels()) : PrintChannelRows(list);
  return absl::OkStatus();
}

absl::Status PrintChannelArray(const internal::Control& control) {
  v1::ListChannelsRequest request;
  request.set_limit(kChannelsPerPage);
  v1::ListChannelsResponse all;
  do {
    v1::ListChannelsResponse page;
    RETURN_IF_ERROR(control.Call(request, page));
    if (page.channels().empty()) break;
    request.set_after(page.channels().rbegin()->id());
    all.mutable_channels()->MergeFrom(page.channels());
    all.set_remaining(page.remaining());
  } while (all.remaining() > 0);
  PrintJsonArray(all.channels());
  return absl::OkStatus();
}

void PrintChange(const v1::ChannelInfo& change) {
  const std::string time = absl::FormatTime("%H:%M:%E3S ", absl::Now(), absl::LocalTimeZone());
  const std::string text = StrCat(change.id(), " ", StateOf(change), " (", LabelOf(change), ")",
                                  change.reason().empty() ? "" : ": ", change.reason());
  std::string margin = time;
  for (const std::string& line : Wrap(text, kColumns - time.size())) {
    std::cout << std::exchange(margin, std::string(time.size(), ' ')) << line << '\n';
  }
}

absl::Status WatchChannels(const internal::Control& control, bool as_json) {
  v1::WatchChannelsResponse response;
  return control.Watch(v1::WatchChannelsRequest(), response, [&] {
    if (response.changes().empty()) std::cerr << "Watching channels. Ctrl-C ends it.\n";
    for (const v1::ChannelInfo& change : response.changes()) {
      if (as_json) {
        PrintJson([&](JsonWriter& json) { WriteMessage(change, json); });
      } else {
        PrintChange(change);
      }
    }
    return std::cout.flush().good();
  });
}

absl::Status Channels(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const auto control, internal::Control::Connect(arguments.Text("--socket")));
  if (arguments.Flag("ID")) return PrintOneChannel(*control, arguments);
  if (arguments.Flag("--watch")) return WatchChannels(*control, arguments.Flag("--json"));
  return arguments.Flag("--json") ? PrintChannelArray(*control) : PrintChannelTable(*control);
}

const Registration kChannels({
    .name = "channels",
    .summary = "List the channels and links on this node",
    .parameters = {{"[ID]", "", "Show only the channel or link with this id"},
                   {"--watch", "", "Print each change of state and its reason"},
                   SocketOption(),
                   JsonFlag()},
    .run = Channels,
});

}  // namespace
}  // namespace npulink::cli
