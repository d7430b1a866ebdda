#include <unistd.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "daemon/log.h"
#include "daemon/rpc/services.h"
#include "npulink/v1/operator.pb.h"

namespace npulink::daemon {
namespace {

bool MaySee(const Caller& caller, const Owner& owner) {
  return caller.uid == owner.uid || caller.uid == 0 || caller.uid == geteuid();
}

bool IsVisibleLink(const Caller& caller, const Channel& channel) {
  return channel.filed && MaySee(caller, channel.endpoint->owner);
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

void Describe(const Session& session, v1::SessionInfo& info) {
  const Owner& owner = session.owner();
  info.set_id(owner.session);
  info.set_pid(session.pid());
  info.set_uid(owner.uid);
  info.set_program(session.program());
  for (const auto& [id, endpoint] : session.endpoints()) {
    v1::EndpointInfo& entry = *info.add_endpoints();
    if (endpoint.name) entry.set_name(endpoint.name->ToString());
    entry.set_cluster_id(endpoint.cluster_id);
    entry.set_device(endpoint.device);
  }
  info.set_regions(owner.memory->space.region_count());
  info.set_caches(owner.memory->space.cache_count());
  info.set_shared_bytes(session.shared_bytes());
}

void Describe(const Peer& peer, v1::PeerInfo& info) {
  info.set_address(peer.address());
  info.set_node_id(peer.node_id());
  info.set_connected(peer.ready());
  info.set_transport(peer.transport());
  info.set_fallback(peer.fallback());
}

void Describe(const Channel& channel, v1::LinkInfo& info) {
  const Endpoint& endpoint = *channel.endpoint;
  info.set_id(channel.id);
  info.set_session(endpoint.owner.session);
  info.set_cluster_id(endpoint.cluster_id);
  info.set_remote_cluster_id(channel.number);
  if (endpoint.name) info.set_name(endpoint.name->ToString());
  info.set_remote_name(channel.remote.name);
  info.set_device(endpoint.device);
  info.set_remote_node_id(channel.peer->node_id());
  info.set_remote_device(channel.remote.device);
  info.set_state(ToProto(channel.state));
  info.set_reason(std::string(channel.reason.message()));
  info.set_route(config::RouteName(channel.route));
  info.set_transport(channel.peer->transport());
  info.set_client(channel.client);
  if (const std::shared_ptr<Conduit> conduit = channel.conduit.lock()) {
    info.set_bytes_received(conduit->bytes_received);
    info.set_bytes_sent(conduit->bytes_sent);
  }
}

void GetStatus(const Core& core, const Caller& caller, v1::GetStatusResponse& status) {
  DescribeNode(core, *status.mutable_node());
  status.set_pid(getpid());
  status.set_uptime_seconds((core.control.Now() - core.started) / std::chrono::seconds(1));
  for (const auto& [id, entry] : core.sessions.all()) {
    if (MaySee(caller, entry.session->owner())) Describe(*entry.session, *status.add_sessions());
  }
  for (const std::shared_ptr<Peer>& peer : core.peers.others())
    Describe(*peer, *status.add_peers());
  uint32_t links = 0;
  core.channels.ForEach([&](const Channel& channel) { links += IsVisibleLink(caller, channel); });
  status.set_links(links);
  status.set_fallbacks(core.channels.fallbacks());
}

void ListLinks(const Core& core, const Caller& caller, v1::ListLinksResponse& list) {
  std::vector<const Channel*> links;
  core.channels.ForEach([&](const Channel& channel) {
    if (IsVisibleLink(caller, channel)) links.push_back(&channel);
  });
  std::ranges::sort(links, {}, &Channel::id);
  for (const Channel* link : links) Describe(*link, *list.add_links());
}

void ForceUnlink(Core& core, const Caller& caller, uint64_t id, Reply reply) {
  Channel* channel = core.channels.Find(id);
  if (channel == nullptr || !IsVisibleLink(caller, *channel)) {
    return reply(absl::NotFoundError(
        absl::StrCat("there is no link ", id, "; `npulink links` lists those that there are")));
  }
  Log(Level::kInfo, "user ", caller.uid, " forces link ", id, " closed");
  core.channels.Close(*channel, absl::AbortedError("an operator unlinked the other end"),
                      ReplyWhenFenced(core, std::move(reply)));
}

}  // namespace

void DescribeNode(const Core& core, v1::NodeInfo& node) {
  node.set_node_id(core.topology.local().node_id);
  node.set_address(core.topology.local_address());
  node.set_version(NPULINK_VERSION);
  node.set_driver(core.driver_name);
  for (const Devices::Usage& usage : core.devices.List()) {
    v1::DeviceInfo& device = *node.add_devices();
    device.set_id(usage.id);
    device.set_physical_id(usage.physical_id);
    device.set_total_bytes(usage.total_bytes);
    device.set_used_bytes(usage.used_bytes);
    device.set_free_bytes(usage.free_bytes);
  }
}

void AddOperatorMethods(Core& core, Methods& methods) {
  methods.Add<v1::GetStatusRequest, v1::GetStatusResponse>(
      [&core](const Caller& caller, const auto&, auto& response, Reply reply) {
        GetStatus(core, caller, response);
        reply(absl::OkStatus());
      });
  methods.Add<v1::ListLinksRequest, v1::ListLinksResponse>(
      [&core](const Caller& caller, const auto&, auto& response, Reply reply) {
        ListLinks(core, caller, response);
        reply(absl::OkStatus());
      });
  methods.Add<v1::ForceUnlinkRequest, v1::ForceUnlinkResponse>(
      [&core](const Caller& caller, const auto& request, auto&, Reply reply) {
        ForceUnlink(core, caller, request.id(), std::move(reply));
      });
}

}  // namespace npulink::daemon
