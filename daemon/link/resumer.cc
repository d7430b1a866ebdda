#include "daemon/link/resumer.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "daemon/link/journal.h"
#include "proto/base/status_macros.h"
#include "proto/outcome.h"

namespace npulink::daemon {
namespace {

// Between attempts. It is a share of how long the outage has lasted.
constexpr driver::Clock::duration kShortestResumePause = std::chrono::milliseconds(50);
constexpr driver::Clock::duration kLongestResumePause = std::chrono::seconds(5);
constexpr int kAttemptsPerOutage = 16;

absl::Status NotYet() { return absl::UnavailableError("the other end is not ready to resume"); }

absl::Status LinkGone() {
  return absl::AbortedError("the other end has ended or unlinked while the link was suspended");
}

template <size_t kSize>
void SetText(std::array<char, kSize>& field, const std::string& text) {
  if (text.size() < kSize) text.copy(field.data(), kSize);
}

}  // namespace

Resumer::Place Resumer::Place::Of(const Peer& peer) {
  return peer.is_self() ? Place{.local = true} : Place{false, peer.node_id(), peer.address()};
}

Resumer::Ends Resumer::EndsOf(const Channel& channel) {
  return {channel.endpoint->owner.incarnation, channel.endpoint->id, channel.remote.incarnation,
          channel.remote.endpoint};
}

bool Resumer::Leads(const Channel& channel) {
  const auto [incarnation, endpoint, other_incarnation, other_endpoint] = EndsOf(channel);
  return std::pair(incarnation, endpoint) <= std::pair(other_incarnation, other_endpoint);
}

Resumer::Resumer(driver::Executor& control, PeerTable& peers, ChannelTable& channels,
                 IsAwaited is_awaited)
    : control_(control), peers_(peers), channels_(channels), is_awaited_(std::move(is_awaited)) {
  channels_.Watch([this](const Channel& channel) { OnChange(channel); });
}

bool Resumer::Restore(Endpoint& endpoint, uint32_t slot, const ipc::LinkRecord& record) {
  const Ends ends(endpoint.owner.incarnation, endpoint.id, record.remote_incarnation,
                  record.remote_endpoint);
  if (endpoint.LinkTo(record.remote_cluster_id) != nullptr || by_ends_.contains(ends) ||
      !endpoint.owner.account->CheckRoom(Quota::kChannels).ok()) {
    return false;
  }
  const auto tidy = [](const char* text) {
    const auto address = config::HostPort::Parse(text);
    return address.ok() ? address->ToString() : "";
  };
  const Channel& channel = channels_.CreateSuspendedLink(
      endpoint, record.remote_cluster_id, record.handle, record.client != 0,
      {.incarnation = record.remote_incarnation, .endpoint = record.remote_endpoint},
      tidy(record.remote_name.data()));
  const Place place = record.local != 0
                          ? Place{.local = true}
                          : Place{false, record.remote_node_id, tidy(record.daemon_address.data())};
  links_[channel.id] = {place, slot};
  by_ends_[ends] = channel.id;
  JoinOutage(channel.id, place);
  return true;
}

void Resumer::GiveUp(int node_id, const absl::Status& reason) {
  std::vector<uint64_t> suspended;
  for (const auto& [place, outage] : outages_) {
    if (place.local || place.node_id != node_id) continue;
    suspended.insert(suspended.end(), outage.channels.begin(), outage.channels.end());
  }
  for (const uint64_t id : suspended) channels_.Fail(*channels_.Find(id), reason);
}

void Resumer::OnChange(const Channel& channel) {
  if (channel.kind != Channel::Kind::kLink) return;
  if (channel.ready()) return Remember(channel);
  const auto link = links_.find(channel.id);
  if (link == links_.end()) return;
  channel.state == ChannelState::kSuspended ? JoinOutage(channel.id, link->second.place)
                                            : Forget(channel);
}

void Resumer::Remember(const Channel& channel) {
  const Place place = Place::Of(*channel.peer);
  ipc::LinkRecord record{.endpoint = channel.endpoint->id,
                         .client = channel.client,
                         .local = place.local,
                         .remote_cluster_id = channel.cluster_id,
                         .remote_incarnation = channel.remote.incarnation,
                         .remote_endpoint = channel.remote.endpoint,
                         .remote_node_id = place.node_id,
                         .handle = channel.handle};
  SetText(record.remote_name, channel.name);
  SetText(record.daemon_address, place.address);
  // The new record comes before the old one goes, and a repeat does no harm.
  LinkJournal* const journal = channel.endpoint->owner.journal.get();
  const std::optional<uint32_t> slot = journal != nullptr ? journal->Write(record) : std::nullopt;
  if (links_.contains(channel.id)) Forget(channel);
  links_[channel.id] = {place, slot};
  by_ends_[EndsOf(channel)] = channel.id;
}

void Resumer::Forget(const Channel& channel) {
  const Link link = std::move(links_.extract(channel.id).mapped());
  LeaveOutage(channel.id, link.place);
  if (const auto found = by_ends_.find(EndsOf(channel));
      found != by_ends_.end() && found->second == channel.id) {
    by_ends_.erase(found);
  }
  LinkJournal* const journal = channel.endpoint->owner.journal.get();
  if (journal != nullptr && link.slot) journal->Erase(*link.slot);
}

void Resumer::JoinOutage(uint64_t channel, const Place& place) {
  Outage& outage = outages_[place];
  if (outage.channels.empty()) {
    outage.since = control_.Now();
    outage.retry = control_.After({}, [this, place] { Retry(place); });
  }
  outage.channels.insert(channel);
}

void Resumer::LeaveOutage(uint64_t channel, const Place& place) {
  const auto outage = outages_.find(place);
  if (outage == outages_.end()) return;
  outage->second.channels.erase(channel);
  if (outage->second.channels.empty()) outages_.erase(outage);
}

void Resumer::Retry(const Place& place) {
  Outage& outage = outages_.at(place);
  const driver::Clock::duration pause =
      std::clamp((control_.Now() - outage.since) / kAttemptsPerOutage, kShortestResumePause,
                 kLongestResumePause);
  const std::shared_ptr<Peer> peer =
      place.local ? peers_.self() : peers_.ReachAgain(place.node_id, place.address);
  // One that has not greeted yet is asked when it does.
  if (peer != nullptr && peer->met()) {
    for (const uint64_t id : outage.channels) Ask(*channels_.Find(id), *peer);
  }
  outage.retry = control_.After(pause, [this, again = place] { Retry(again); });
}

void Resumer::OnPeerMet(Peer& peer) {
  // Those without an address cannot be told apart, and the wrong one would say that the link is
  // gone.
  const auto outage = outages_.find(Place::Of(peer));
  if (outage == outages_.end() || peer.address().empty()) return;
  for (const uint64_t id : outage->second.channels) Ask(*channels_.Find(id), peer);
}

void Resumer::Ask(Channel& channel, Peer& peer) {
  if (Leads(channel)) {
    // A later fence must cover the transfers that are still letting go of the old channel access.
    if (links_.at(channel.id).asking || !channel.access.expired()) return;
    links_.at(channel.id).asking = true;
    channels_.Attach(channel, peer.shared_from_this(), nullptr);
  }
  v1::PeerMessage message;
  v1::Resume& resume = *message.mutable_resume();
  resume.set_caller_channel(channel.id);
  channel.endpoint->Describe(*resume.mutable_caller());
  resume.set_callee_incarnation(channel.remote.incarnation);
  resume.set_callee_endpoint(channel.remote.endpoint);
  peer.Send(std::move(message));
}

void Resumer::GiveUpAsking(Channel& channel) {
  if (std::exchange(links_.at(channel.id).asking, false)) channels_.Withdraw(channel);
}

void Resumer::OnPeerLost(Peer& peer, const absl::Status& /*reason*/) {
  for (const auto& [place, outage] : outages_) {
    for (const uint64_t id : outage.channels) {
      if (Channel* channel = channels_.Find(id, peer)) GiveUpAsking(*channel);
    }
  }
}

void Resumer::OnPeerMessage(Peer& peer, const v1::PeerMessage& message) {
  if (message.has_resumed()) return OnResumed(peer, message.resumed());
  if (!message.has_resume()) return;
  const absl::StatusOr<Channel*> joined = OnResume(peer, message.resume());
  if (joined.ok() && *joined == nullptr) return;
  v1::PeerMessage answer;
  v1::Resumed& resumed = *answer.mutable_resumed();
  resumed.set_caller_channel(message.resume().caller_channel());
  resumed.mutable_callee()->set_incarnation(message.resume().callee_incarnation());
  resumed.mutable_callee()->set_endpoint(message.resume().callee_endpoint());
  *resumed.mutable_outcome() = ToOutcome(joined.status());
  if (joined.ok()) {
    resumed.set_callee_channel((*joined)->id);
    (*joined)->endpoint->Describe(*resumed.mutable_callee());
  }
  peer.Send(std::move(answer));
}

absl::StatusOr<Channel*> Resumer::OnResume(Peer& peer, const v1::Resume& resume) {
  const v1::Party& caller = resume.caller();
  const auto found = by_ends_.find({resume.callee_incarnation(), resume.callee_endpoint(),
                                    caller.incarnation(), caller.endpoint()});
  if (found == by_ends_.end())
    return is_awaited_(resume.callee_incarnation()) ? NotYet() : LinkGone();
  Channel& channel = *channels_.Find(found->second);
  const bool to_itself = peer.is_self() && channel.id == resume.caller_channel();
  if (Leads(channel) && !to_itself) {
    if (!channel.ready()) Ask(channel, peer);
    return nullptr;
  }
  // One that is ready has yet to lose its old peer. Going by that, and not by this request, keeps a
  // request that comes late from taking the link away from a newer one.
  if (!to_itself && (channel.ready() || !channel.access.expired())) return NotYet();
  const absl::StatusOr<config::Route> route =
      peer.RouteTo(channel.endpoint->device, caller.device());
  if (!route.ok()) {
    channels_.Fail(channel, route.status());
    return absl::AbortedError(route.status().message());
  }
  if (!to_itself) channels_.Attach(channel, peer.shared_from_this(), nullptr);
  channels_.Join(channel, {resume.caller_channel(), caller, *route});
  return to_itself ? nullptr : &channel;
}

void Resumer::OnResumed(Peer& peer, const v1::Resumed& resumed) {
  Channel* const channel = channels_.Find(resumed.caller_channel());
  const bool waits = channel != nullptr && channel->state == ChannelState::kSuspended &&
                     channel->remote.Is(resumed.callee());
  const bool asked = waits && channel->peer.get() == &peer && links_.at(channel->id).asking;
  absl::Status outcome = FromOutcome(resumed.outcome());
  if (outcome.ok()) {
    const auto route =
        asked ? peer.RouteTo(channel->endpoint->device, resumed.callee().device()) : LinkGone();
    if (route.ok()) {
      return channels_.Join(*channel, {resumed.callee_channel(), resumed.callee(), *route});
    }
    ChannelTable::SendClose(peer, resumed.callee_channel(), outcome = route.status());
    if (!asked) return;
  }
  if (waits && !absl::IsUnavailable(outcome)) return channels_.Fail(*channel, outcome);
  if (asked) GiveUpAsking(*channel);
}

}  // namespace npulink::daemon
