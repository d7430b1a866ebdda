#include "daemon/channel/channel_table.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/ipc/ring.h"
#include "proto/outcome.h"

namespace npulink::daemon {
namespace {

using Kind = Channel::Kind;

// So many channels are closed or failed in one step, so that a million hold up nobody else.
constexpr size_t kChannelsPerStep = 512;

// The result is what a transfer on a channel that is not ready fails with.
absl::Status Refusal(const Channel& channel) {
  if (channel.state == ChannelState::kClosed) {
    return absl::CancelledError("the channel was closed or unlinked under it");
  }
  const absl::string_view reason = channel.reason.message();
  if (channel.kind == Kind::kKeyed) {
    return absl::AbortedError(absl::StrCat("channel '", channel.name, "' has failed: ", reason));
  }
  const std::string link = absl::StrCat("the link to cluster ", channel.cluster_id);
  if (channel.state == ChannelState::kSuspended) {
    return absl::UnavailableError(absl::StrCat(link, " is suspended: ", reason));
  }
  return absl::AbortedError(
      absl::StrCat(link, " is faulted: ", reason, "; link again, or unlink with force"));
}

// A restarted process keeps its device, even if it draws a new name and a new cluster id.
std::vector<std::string> PlacesOf(const Peer* peer, int device, const std::string& name) {
  std::vector<std::string> places;
  if (peer != nullptr) places.push_back(absl::StrCat(peer->node_id(), "/", device));
  if (!name.empty()) places.push_back(name);
  return places;
}

void Publish(const Channel& channel, const absl::Status& refusal) {
  if (channel.kind == Kind::kUnfiled) return;
  ChannelAccessTable& table = *channel.endpoint->owner.channels;
  if (channel.ready()) {
    table.Set(channel.handle, channel.access.lock());
  } else if (channel.state == ChannelState::kClosed) {
    if (channel.kind == Kind::kLink) table.Unfile({channel.endpoint->id, channel.cluster_id});
    table.Erase(channel.handle);
  } else {
    table.Refuse(channel.handle, refusal);
  }
}

}  // namespace

Channel& ChannelTable::Create(Channel channel) {
  channel.id = ++last_id_;
  Channel& created = channels_[last_id_] = std::move(channel);
  created.endpoint->owner.account->Add(Quota::kChannels);
  created.endpoint->other_channels.emplace(created.id, &created);
  for (Watcher& watcher : watchers_) watcher(created);
  return created;
}

Channel& ChannelTable::CreateLink(Endpoint& endpoint, std::shared_ptr<Peer> peer, bool client) {
  Channel& channel = Create({.endpoint = &endpoint, .client = client});
  Attach(channel, std::move(peer), nullptr);
  return channel;
}

Channel& ChannelTable::CreateKeyed(Endpoint& endpoint, bool client, uint64_t handle,
                                   std::string key) {
  return Create({.endpoint = &endpoint,
                 .handle = handle,
                 .kind = Kind::kKeyed,
                 .client = client,
                 .name = std::move(key)});
}

Channel& ChannelTable::CreateSuspendedLink(Endpoint& endpoint, uint64_t cluster_id, uint64_t handle,
                                           bool client, Channel::Remote remote, std::string name) {
  Channel& channel = Create({.endpoint = &endpoint,
                             .client = client,
                             .state = ChannelState::kSuspended,
                             .reason = absl::UnavailableError("this node's daemon has restarted"),
                             .remote = remote,
                             .name = std::move(name)});
  FileAs(channel, cluster_id, handle | ipc::kLinkHandleBit);
  Publish(channel, Refusal(channel));
  return channel;
}

void ChannelTable::Attach(Channel& channel, std::shared_ptr<Peer> peer,
                          std::shared_ptr<const ChannelTerms> terms) {
  auto access = std::make_shared<ChannelAccess>();
  access->endpoint = channel.endpoint->id;
  access->channel = channel.id;
  if (channel.kind == Kind::kKeyed) access->handle = channel.handle;
  const Traffic before = TrafficOf(channel);
  access->bytes_received = before.received;
  access->bytes_sent = before.sent;
  access->terms = std::move(terms);
  access->path = peer->path();
  access->session = channel.endpoint->owner.resources;
  channel.access = access;
  channel.peer = std::move(peer);
  channel.peer->path()->Admit(std::move(access));
}

void ChannelTable::Detach(Channel& channel, const absl::Status& reason) {
  Revoke(channel, reason, nullptr);
  channel.reason = reason;
  channel.peer = nullptr;
}

void ChannelTable::Revoke(const Channel& channel, const absl::Status& refusal, const Fence& fence) {
  if (const Traffic traffic = TrafficOf(channel); traffic.received + traffic.sent > 0) {
    past_traffic_[channel.id] = traffic;
  }
  if (const std::shared_ptr<ChannelAccess> access = channel.access.lock()) {
    access->Revoke(refusal, fence);
    access->path->Expel(channel.id);
  }
  // Only transfers can be holding it now.
  if (const std::shared_ptr<ChannelAccess> held = channel.access.lock()) {
    held->path->Sweep(held->session->id, held->channel);
  }
}

ChannelTable::Traffic ChannelTable::TrafficOf(const Channel& channel) const {
  if (const std::shared_ptr<ChannelAccess> access = channel.access.lock()) {
    return {access->bytes_received, access->bytes_sent};
  }
  const auto past = past_traffic_.find(channel.id);
  return past == past_traffic_.end() ? Traffic{} : past->second;
}

void ChannelTable::File(Channel& channel, const v1::Party& other) {
  uint64_t handle = (seed_ + channel.id) | ipc::kLinkHandleBit;
  if (Channel* old = channel.endpoint->LinkTo(other.cluster_id())) {
    if (old->state != ChannelState::kFaulted && old->remote.Is(other)) handle = old->handle;
    Close(*old, absl::AbortedError("a newer link has replaced it"));
  }
  CloseReplaced(channel, other);
  FileAs(channel, other.cluster_id(), handle);
}

void ChannelTable::CloseReplaced(const Channel& link, const v1::Party& other) {
  for (const std::string& place : PlacesOf(link.peer.get(), other.device(), other.name())) {
    const auto first = faulted_at_.lower_bound({link.endpoint, place, 0});
    for (const auto& entry :
         std::vector(first, faulted_at_.upper_bound({link.endpoint, place, UINT64_MAX}))) {
      Apply(channels_.at(std::get<uint64_t>(entry)), ChannelEvent::kClosed,
            absl::CancelledError("a link to its successor has replaced it"));
    }
  }
}

void ChannelTable::FileAs(Channel& channel, uint64_t cluster_id, uint64_t handle) {
  channel.endpoint->owner.channels->File({channel.endpoint->id, cluster_id}, handle);
  channel.handle = handle;
  channel.cluster_id = cluster_id;
  channel.kind = Kind::kLink;
  channel.endpoint->other_channels.erase(channel.id);
  channel.endpoint->links.emplace(cluster_id, &channel);
}

std::optional<ChannelTable::OtherEnd> ChannelTable::Review(Channel& channel,
                                                           const v1::Accept& accept) {
  const auto route = channel.peer->RouteTo(channel.endpoint->device, accept.callee().device());
  if (route.ok()) return OtherEnd{accept.callee_channel(), accept.callee(), *route};
  SendClose(*channel.peer, accept.callee_channel(), absl::OkStatus());
  Fail(channel, route.status());
  return std::nullopt;
}

void ChannelTable::Join(Channel& channel, const OtherEnd& other) {
  const v1::Party& party = other.party;
  channel.remote = {other.channel, party.incarnation(), party.endpoint(), party.device()};
  if (channel.kind != Kind::kKeyed && !party.name().empty()) {
    const auto name = config::HostPort::Parse(party.name());
    if (name.ok()) channel.name = name->ToString();
  }
  channel.route = other.route;
  if (other.route == config::Route::kRoce && !channel.peer->fallback().empty()) ++fallbacks_;
  channel.access.lock()->remote_channel = other.channel;
  Apply(channel, ChannelEvent::kJoined, absl::OkStatus());
}

void ChannelTable::Accept(Channel& channel, const OtherEnd& other) {
  Join(channel, other);
  v1::PeerMessage message;
  v1::Accept& accept = *message.mutable_accept();
  accept.set_caller_channel(other.channel);
  accept.set_callee_channel(channel.id);
  channel.endpoint->Describe(*accept.mutable_callee());
  channel.peer->Send(std::move(message));
}

void ChannelTable::Fail(Channel& channel, const absl::Status& reason) {
  Apply(channel, ChannelEvent::kFailed, reason);
}

void ChannelTable::Close(Channel& channel, const absl::Status& notice, const Fence& fence) {
  if (channel.ready()) SendClose(*channel.peer, channel.remote.channel, notice);
  Apply(channel, ChannelEvent::kClosed, absl::CancelledError("this end was closed"), fence);
}

void ChannelTable::CloseAll(std::shared_ptr<Endpoint> endpoint, const absl::Status& notice,
                            const Fence& fence) {
  endpoint->life = nullptr;
  for (size_t closed = 0; closed < kChannelsPerStep; ++closed) {
    const auto& channels = endpoint->links.empty() ? endpoint->other_channels : endpoint->links;
    if (channels.empty()) return;
    Close(*channels.begin()->second, notice, fence);
  }
  control_.Post(
      [this, endpoint = std::move(endpoint), notice, fence] { CloseAll(endpoint, notice, fence); });
}

void ChannelTable::Apply(Channel& channel, ChannelEvent event, const absl::Status& reason,
                         const Fence& fence) {
  const ChannelState next = Next(channel.state, event);
  if (std::exchange(channel.state, next) == next) return;
  channel.reason = reason;
  const absl::Status refusal = channel.ready() ? absl::OkStatus() : Refusal(channel);
  Publish(channel, refusal);
  if (!channel.ready()) Revoke(channel, refusal, fence);
  for (Watcher& watcher : watchers_) watcher(channel);

  if (next == ChannelState::kClosed) {
    Destroy(channel);
  } else if (!channel.ready() && channel.kind == Kind::kUnfiled) {
    Apply(channel, ChannelEvent::kClosed, reason);
  } else if (next == ChannelState::kFaulted && channel.kind == Kind::kLink) {
    const Faulted& faulted = faulted_[channel.id] = {
        control_.After(kFaultedLinkLife, [this, &channel] { Close(channel, absl::OkStatus()); }),
        PlacesOf(channel.remote.channel != 0 ? channel.peer.get() : nullptr, channel.remote.device,
                 channel.name)};
    for (const std::string& place : faulted.places)
      faulted_at_.emplace(channel.endpoint, place, channel.id);
  }
}

void ChannelTable::Destroy(Channel& channel) {
  const uint64_t id = channel.id;
  Endpoint& endpoint = *channel.endpoint;
  if (channel.kind == Kind::kLink) {
    endpoint.links.erase(channel.cluster_id);
    if (!channel.access.expired()) {
      std::erase_if(endpoint.closing_links, [](const auto& link) { return link.second.expired(); });
      endpoint.closing_links.emplace(channel.cluster_id, channel.access);
    }
  }
  if (channel.kind == Kind::kKeyed) endpoint.owner.resources->signals.Forget(channel.handle);
  endpoint.other_channels.erase(channel.id);
  endpoint.owner.account->Subtract(Quota::kChannels);
  if (const auto faulted = faulted_.extract(id)) {
    for (const std::string& place : faulted.mapped().places)
      faulted_at_.erase({&endpoint, place, id});
  }
  past_traffic_.erase(id);
  channels_.erase(id);
}

Channel* ChannelTable::Find(uint64_t id) {
  const auto found = channels_.find(id);
  return found == channels_.end() ? nullptr : &found->second;
}

Channel* ChannelTable::Find(uint64_t id, const Peer& peer) {
  Channel* channel = Find(id);
  return channel != nullptr && channel->peer.get() == &peer ? channel : nullptr;
}

void ChannelTable::ForEach(absl::FunctionRef<void(const Channel&)> visit) const {
  for (const auto& [id, channel] : channels_) visit(channel);
}

void ChannelTable::SendClose(Peer& peer, uint64_t remote_channel, const absl::Status& notice) {
  v1::PeerMessage message;
  message.mutable_close()->set_receiver_channel(remote_channel);
  *message.mutable_close()->mutable_reason() = ToOutcome(notice);
  peer.Send(std::move(message));
}

void ChannelTable::OnPeerMessage(Peer& peer, const v1::PeerMessage& message) {
  if (message.has_accept()) {
    const Channel* caller = Find(message.accept().caller_channel(), peer);
    // The caller has given up, and was told that there is no channel.
    if (caller == nullptr || caller->state == ChannelState::kFaulted) {
      SendClose(peer, message.accept().callee_channel(), absl::OkStatus());
    }
  }
  Channel* channel = message.has_close() ? Find(message.close().receiver_channel(), peer) : nullptr;
  if (channel == nullptr) return;
  const absl::Status reason = FromOutcome(message.close().reason());
  if (!reason.ok()) return Fail(*channel, reason);
  // A keyed channel stays until its owner closes it.
  Apply(*channel, channel->kind == Kind::kKeyed ? ChannelEvent::kFailed : ChannelEvent::kClosed,
        absl::AbortedError("the other end gave it up"));
}

void ChannelTable::OnPeerLost(Peer& peer, const absl::Status& reason) {
  std::vector<uint64_t> links;
  std::vector<uint64_t> keyed;
  for (const auto& [id, channel] : channels_) {
    if (channel.peer.get() == &peer) (channel.kind == Kind::kKeyed ? keyed : links).push_back(id);
  }
  std::ranges::sort(links);
  for (const uint64_t id : links) Apply(channels_.at(id), ChannelEvent::kPeerLost, reason);
  // Signals may have been lost with the lane, so a keyed channel cannot resume.
  std::ranges::sort(keyed, std::greater());
  FailInTurns(std::move(keyed), reason);
}

void ChannelTable::FailInTurns(std::vector<uint64_t> ids, const absl::Status& reason) {
  for (size_t failed = 0; failed < kChannelsPerStep; ++failed, ids.pop_back()) {
    if (ids.empty()) return;
    if (Channel* channel = Find(ids.back())) Fail(*channel, reason);
  }
  control_.Post(
      [this, ids = std::move(ids), reason]() mutable { FailInTurns(std::move(ids), reason); });
}

}  // namespace npulink::daemon
