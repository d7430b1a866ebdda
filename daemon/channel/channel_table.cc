#include "daemon/channel/channel_table.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/outcome.h"

namespace npulink::daemon {
namespace {

// What a transfer on a channel that is not ready fails with.
absl::Status Refusal(const Channel& channel) {
  const std::string link = absl::StrCat("the link to cluster ", channel.number);
  switch (channel.state) {
    case ChannelState::kSuspended:
      return absl::UnavailableError(
          absl::StrCat(link, " is suspended: ", channel.reason.message()));
    case ChannelState::kFaulted:
      return absl::AbortedError(absl::StrCat(link, " is faulted: ", channel.reason.message(),
                                             "; link again, or unlink with force"));
    default:
      return absl::CancelledError(absl::StrCat(link, " was unlinked under it"));
  }
}

void Publish(const Channel& channel) {
  if (!channel.filed) return;
  ConduitTable& table = *channel.endpoint->owner.conduits;
  const uint32_t endpoint = channel.endpoint->id;
  if (channel.ready()) {
    table.Set(endpoint, channel.number, channel.conduit.lock());
  } else if (channel.state == ChannelState::kClosed) {
    table.Erase(endpoint, channel.number);
  } else {
    table.Set(endpoint, channel.number, Refusal(channel));
  }
}

void Revoke(const Channel& channel, const Fence& fence) {
  if (const std::shared_ptr<Conduit> conduit = channel.conduit.lock()) {
    conduit->Revoke(Refusal(channel), fence);
    conduit->path->Expel(channel.id);
  }
  // Only transfers can be holding it now.
  if (const std::shared_ptr<Conduit> held = channel.conduit.lock()) held->path->Sweep();
}

}  // namespace

Channel& ChannelTable::Create(Endpoint& endpoint, std::shared_ptr<Peer> peer, bool client) {
  auto conduit = std::make_shared<Conduit>();
  conduit->endpoint = endpoint.id;
  conduit->channel = ++last_id_;
  conduit->path = peer->path();
  conduit->memory = endpoint.owner.memory;
  Channel& channel = channels_[last_id_] = {.id = last_id_,
                                            .endpoint = &endpoint,
                                            .client = client,
                                            .peer = std::move(peer),
                                            .conduit = conduit};
  channel.peer->path()->Admit(std::move(conduit));
  endpoint.unfiled.insert(&channel);
  return channel;
}

void ChannelTable::File(Channel& channel, uint64_t number) {
  channel.number = number;
  channel.filed = true;
  channel.endpoint->unfiled.erase(&channel);
  channel.endpoint->filed.emplace(number, &channel);
}

void ChannelTable::Join(Channel& channel, uint64_t remote_channel, const v1::Party& party) {
  const auto name = config::HostPort::Parse(party.name());
  channel.remote = {remote_channel, party.incarnation(), party.endpoint(), party.device(),
                    name.ok() ? name->ToString() : ""};
  channel.route = channel.peer->RouteTo(channel.endpoint->device, party.device());
  if (!channel.peer->fallback().empty()) ++fallbacks_;
  channel.conduit.lock()->remote_channel = remote_channel;
  Apply(channel, ChannelEvent::kJoined, absl::OkStatus());
}

void ChannelTable::Fail(Channel& channel, const absl::Status& reason) {
  Apply(channel, ChannelEvent::kFailed, reason);
}

void ChannelTable::Close(Channel& channel, const absl::Status& notice, const Fence& fence) {
  if (channel.ready()) SendClose(*channel.peer, channel.remote.channel, notice);
  Apply(channel, ChannelEvent::kClosed, absl::CancelledError("this end was closed"), fence);
}

void ChannelTable::CloseAll(Endpoint& endpoint, const absl::Status& notice, const Fence& fence) {
  std::vector<Channel*> all(endpoint.unfiled.begin(), endpoint.unfiled.end());
  for (const auto& [number, channel] : endpoint.filed) all.push_back(channel);
  std::ranges::sort(all, {}, &Channel::id);
  for (Channel* channel : all) Close(*channel, notice, fence);
}

void ChannelTable::Apply(Channel& channel, ChannelEvent event, const absl::Status& reason,
                         const Fence& fence) {
  const ChannelState next = Next(channel.state, event);
  if (std::exchange(channel.state, next) == next) return;
  channel.reason = reason;
  Publish(channel);
  if (!channel.ready()) Revoke(channel, fence);
  for (Watcher& watcher : watchers_) watcher(channel);

  if (next == ChannelState::kClosed || (!channel.ready() && !channel.filed)) {
    Destroy(channel);
  } else if (next == ChannelState::kFaulted) {
    expiries_[channel.id] =
        control_.After(kFaultedLinkLife, [this, &channel] { Close(channel, absl::OkStatus()); });
  }
}

void ChannelTable::Destroy(Channel& channel) {
  const uint64_t id = channel.id;
  if (channel.filed) {
    channel.endpoint->filed.erase(channel.number);
  } else {
    channel.endpoint->unfiled.erase(&channel);
  }
  expiries_.erase(id);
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
  if (!message.has_close()) return;
  Channel* channel = Find(message.close().receiver_channel(), peer);
  if (channel == nullptr) return;
  const absl::Status reason = FromOutcome(message.close().reason());
  if (!reason.ok()) return Fail(*channel, reason);
  Apply(*channel, ChannelEvent::kClosed, absl::CancelledError("the other end gave it up"));
}

void ChannelTable::OnPeerLost(Peer& peer, const absl::Status& reason) {
  std::vector<Channel*> affected;
  for (auto& [id, channel] : channels_) {
    if (channel.peer.get() == &peer) affected.push_back(&channel);
  }
  std::ranges::sort(affected, {}, &Channel::id);
  for (Channel* channel : affected) Apply(*channel, ChannelEvent::kPeerLost, reason);
}

}  // namespace npulink::daemon
