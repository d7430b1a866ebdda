// The calls about keyed channels, and the operator's view of all channels.

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "daemon/rpc/services.h"
#include "npulink/v1/operator.pb.h"

namespace npulink::daemon {
namespace {

constexpr int kMaxHandles = 1 << 20;
constexpr uint32_t kDefaultPage = 1000;
constexpr uint32_t kMaxPage = 10'000;

bool IsVisible(const Caller& caller, const Channel& channel) {
  return MaySee(caller, channel.endpoint->owner);
}

bool IsVisibleLink(const Caller& caller, const Channel& channel) {
  return channel.kind == Channel::Kind::kLink && IsVisible(caller, channel);
}

v1::ChannelState ToProto(ChannelState state) {
  switch (state) {
    case ChannelState::kConnecting:
      return v1::CONNECTING;
    case ChannelState::kReady:
      return v1::READY;
    case ChannelState::kSuspended:
      return v1::SUSPENDED;
    case ChannelState::kFaulted:
      return v1::FAULTED;
    case ChannelState::kClosed:
      break;
  }
  return v1::CLOSED;
}

// This is what LinkInfo and ChannelInfo have in common.
template <typename Info>
void DescribeEnd(const Core& core, const Channel& channel, Info& info) {
  info.set_id(channel.id);
  info.set_session(channel.endpoint->owner.session);
  info.set_device(channel.endpoint->device);
  info.set_state(ToProto(channel.state));
  info.set_reason(std::string(channel.reason.message()));
  info.set_client(channel.client);
  const bool joined = channel.remote.channel != 0;
  info.set_remote_node_id(joined ? channel.peer->node_id() : -1);
  info.set_remote_device(joined ? channel.remote.device : -1);
  if (!joined) return;
  info.set_route(config::RouteName(channel.route));
  info.set_transport(channel.peer->transport());
  const ChannelTable::Traffic traffic = core.channels.TrafficOf(channel);
  info.set_bytes_received(traffic.received);
  info.set_bytes_sent(traffic.sent);
}

void Describe(const Core& core, const Channel& channel, v1::ChannelInfo& info) {
  DescribeEnd(core, channel, info);
  info.set_link(channel.kind != Channel::Kind::kKeyed);
  info.set_name(channel.name);
}

template <typename Filter>
std::vector<const Channel*> Select(const Core& core, Filter filter) {
  std::vector<const Channel*> chosen;
  core.channels.ForEach([&](const Channel& channel) {
    if (filter(channel)) chosen.push_back(&channel);
  });
  return chosen;
}

void ListLinks(const Core& core, const Caller& caller, v1::ListLinksResponse& list) {
  auto links = Select(core, [&](const Channel& channel) { return IsVisibleLink(caller, channel); });
  std::ranges::sort(links, {}, &Channel::id);
  for (const Channel* link : links) DescribeLink(core, *link, *list.add_links());
}

void ListChannels(const Core& core, const Caller& caller, const v1::ListChannelsRequest& request,
                  v1::ListChannelsResponse& list) {
  auto chosen = Select(core, [&](const Channel& channel) {
    return channel.id > request.after() &&
           (request.state() == v1::CHANNEL_STATE_UNSPECIFIED ||
            request.state() == ToProto(channel.state)) &&
           IsVisible(caller, channel);
  });
  const uint32_t page = request.limit() == 0 ? kDefaultPage : std::min(request.limit(), kMaxPage);
  const auto end = chosen.begin() + static_cast<ptrdiff_t>(std::min<size_t>(page, chosen.size()));
  std::ranges::partial_sort(chosen, end, {}, &Channel::id);
  for (auto next = chosen.begin(); next != end; ++next)
    Describe(core, **next, *list.add_channels());
  list.set_remaining(chosen.end() - end);
}

absl::Status GetChannel(Core& core, const Caller& caller, uint64_t id, v1::ChannelInfo& info) {
  const Channel* const channel = core.channels.Find(id);
  if (channel == nullptr || !IsVisible(caller, *channel)) {
    return absl::NotFoundError(absl::StrCat("there is no channel ", id,
                                            "; `npulink channels` lists those that there are"));
  }
  Describe(core, *channel, info);
  return absl::OkStatus();
}

void AddWatch(Core& core, Methods& methods) {
  using Audience = std::vector<std::pair<Caller, std::weak_ptr<ResponseStream>>>;
  const auto audience = std::make_shared<Audience>();
  methods.AddStream<v1::WatchChannelsRequest>(
      [audience](const Caller& caller, const auto&,
                 const std::shared_ptr<ResponseStream>& responses) {
        std::erase_if(*audience, [](const auto& entry) { return entry.second.expired(); });
        audience->emplace_back(caller, responses);
        responses->Send(v1::WatchChannelsResponse());
      });
  core.channels.Watch([&core, audience](const Channel& channel) {
    for (const auto& [caller, weak] : *audience) {
      const std::shared_ptr<ResponseStream> responses = weak.lock();
      if (responses == nullptr || !IsVisible(caller, channel)) continue;
      v1::WatchChannelsResponse change;
      Describe(core, channel, *change.add_changes());
      responses->Send(change);
    }
  });
}

void GetChannelStatus(Core& core, const Session& session,
                      const v1::GetChannelStatusRequest& request,
                      v1::GetChannelStatusResponse& response, Reply reply) {
  if (request.handles().empty() || request.handles_size() > kMaxHandles) {
    return reply(absl::InvalidArgumentError(absl::StrCat(
        "a call takes 1 to ", kMaxHandles, " channels, not ", request.handles_size())));
  }
  if (request.wait_ms() != 0 && !CountRequest(session, reply)) return;
  core.handles.Await(
      session.owner().session, request.handles(), std::chrono::milliseconds(request.wait_ms()),
      [&response, reply = std::move(reply)](absl::StatusOr<std::string> all) mutable {
        if (all.ok()) response.set_statuses(std::move(*all));
        reply(all.status());
      });
}

}  // namespace

void DescribeLink(const Core& core, const Channel& link, v1::LinkInfo& info) {
  DescribeEnd(core, link, info);
  info.set_cluster_id(link.endpoint->cluster_id);
  info.set_remote_cluster_id(link.cluster_id);
  if (link.endpoint->name) info.set_name(link.endpoint->name->ToString());
  info.set_remote_name(link.name);
  if (!link.ready()) return;
  for (const DataPlane::Rail& rail : link.peer->rails()) *info.add_rails() = DescribeRail(rail);
}

uint32_t CountLinks(const Core& core, const Caller& caller) {
  uint32_t links = 0;
  for (const auto& [id, entry] : core.sessions.all()) {
    if (!MaySee(caller, entry.session->owner())) continue;
    for (const auto& [number, endpoint] : entry.session->endpoints())
      links += endpoint->links.size();
  }
  return links;
}

void AddChannelMethods(Core& core, Methods& methods) {
  AddForSession<v1::OpenChannelsRequest, v1::OpenChannelsResponse>(
      core, methods, [&core](Session& session, const auto& request, auto&, Reply reply) {
        const absl::StatusOr<Endpoint*> endpoint = session.FindEndpoint(request.endpoint());
        reply(endpoint.ok() ? core.rendezvous.Open(**endpoint, request) : endpoint.status());
      });
  AddForSession<v1::CloseChannelsRequest, v1::CloseChannelsResponse>(
      core, methods, [&core](Session& session, const auto& request, auto&, Reply reply) {
        const absl::Status size = CheckChannelsOfCall(request.handles_size());
        if (!size.ok()) return reply(size);
        const Fence fence = session.AfterEarlier(ReplyWhenFenced(core, std::move(reply)));
        const absl::Status notice = absl::AbortedError("the other end was closed");
        for (const uint64_t handle : request.handles()) {
          Channel* channel = core.handles.Find(session.owner().session, handle);
          if (channel != nullptr) core.channels.Close(*channel, notice, fence);
        }
      });
  AddForSession<v1::GetChannelStatusRequest, v1::GetChannelStatusResponse>(
      core, methods, [&core](Session& session, const auto& request, auto& response, Reply reply) {
        GetChannelStatus(core, session, request, response, std::move(reply));
      });

  methods.Add<v1::ListLinksRequest, v1::ListLinksResponse>(
      [&core](const Caller& caller, const auto&, auto& response, Reply reply) {
        ListLinks(core, caller, response);
        reply(absl::OkStatus());
      });
  methods.Add<v1::ListChannelsRequest, v1::ListChannelsResponse>(
      [&core](const Caller& caller, const auto& request, auto& response, Reply reply) {
        ListChannels(core, caller, request, response);
        reply(absl::OkStatus());
      });
  methods.Add<v1::GetChannelRequest, v1::GetChannelResponse>(
      [&core](const Caller& caller, const auto& request, auto& response, Reply reply) {
        reply(GetChannel(core, caller, request.id(), *response.mutable_channel()));
      });
  AddWatch(core, methods);
}

}  // namespace npulink::daemon
