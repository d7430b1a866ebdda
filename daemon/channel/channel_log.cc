#include "daemon/channel/channel_log.h"

#include <memory>
#include <string>

#include "daemon/process/log.h"
#include "daemon/stats/log_limiter.h"

namespace npulink::daemon {
namespace {

Level LevelOf(const Channel& channel) {
  if (channel.state == ChannelState::kSuspended) return Level::kWarning;
  const bool is_link = channel.kind == Channel::Kind::kLink;
  if (channel.state == ChannelState::kFaulted) return is_link ? Level::kWarning : Level::kInfo;
  return is_link ? Level::kInfo : Level::kDebug;
}

std::string EndsOf(const Channel& channel) {
  std::string ends =
      channel.kind == Channel::Kind::kKeyed
          ? absl::StrCat("key '", channel.name, "'")
          : absl::StrCat("cluster ", channel.endpoint->cluster_id, " to cluster ",
                         channel.cluster_id, channel.name.empty() ? "" : " at ", channel.name);
  if (channel.remote.channel != 0) absl::StrAppend(&ends, ", node ", channel.peer->node_id());
  return ends;
}

}  // namespace

void LogChannels(driver::Executor& control, ChannelTable& channels) {
  channels.Watch([limiter = std::make_unique<LogLimiter>(control, "changes of links")](
                     const Channel& channel) {
    const Owner& owner = channel.endpoint->owner;
    if (channel.kind == Channel::Kind::kUnfiled || LevelOf(channel) < log_level ||
        !limiter->Admit(owner.uid))
      return;
    Log(LevelOf(channel), channel.kind == Channel::Kind::kLink ? "link " : "channel ", channel.id,
        OfUser(owner.uid), " is ", NameOf(channel.state), " (session ", owner.session, ", ",
        EndsOf(channel), ")", channel.reason.ok() ? "" : ": ", channel.reason.message());
  });
}

}  // namespace npulink::daemon
