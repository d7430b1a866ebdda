#include "daemon/channel/arbiter.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "config/address.h"

namespace npulink::daemon {
namespace {

// The session and the node are those that `npulink status` shows.
std::string Introduce(const v1::Party& party, int node_id) {
  const absl::StatusOr<config::HostPort> name = config::HostPort::Parse(party.name());
  return absl::StrCat(name.ok() ? name->ToString() : "a nameless endpoint", " (session ",
                      party.session(), " of node ", node_id, ")");
}

}  // namespace

Arbiter::Arbiter(driver::Executor& control, ChannelTable& channels)
    : control_(control), channels_(channels) {
  channels_.Watch([this](const Channel& channel) { OnChange(channel); });
}

void Arbiter::Hold(const Channel& channel, uint64_t cluster_id) {
  holders_.emplace(channel.endpoint, cluster_id, channel.id);
  held_ids_[channel.id] = cluster_id;
  // A suspended link to another endpoint must not resume beside it.
  Channel* const link = channel.endpoint->LinkTo(cluster_id);
  if (link != nullptr && std::tie(link->remote.incarnation, link->remote.endpoint) !=
                             std::tie(channel.remote.incarnation, channel.remote.endpoint)) {
    channels_.Fail(*link, absl::AbortedError("another endpoint has taken its cluster id"));
  }
}

const Channel* Arbiter::RivalOf(const Endpoint& endpoint, const v1::Party& newcomer) {
  const uint64_t id = newcomer.cluster_id();
  const Channel* holder = endpoint.LinkTo(id);
  if (holder == nullptr || !holder->ready()) {
    // All the ready channels under one id lead to one endpoint, so any of them will do.
    const auto keyed = holders_.lower_bound({&endpoint, id, 0});
    if (keyed == holders_.lower_bound({&endpoint, id, UINT64_MAX})) return nullptr;
    holder = channels_.Find(std::get<2>(*keyed));
  }
  return holder->remote.Is(newcomer) ? nullptr : holder;
}

bool Arbiter::Contest(const Endpoint& endpoint, const Peer& from, const v1::Party& newcomer,
                      driver::Clock::duration patience, Verdict verdict) {
  const Channel* const rival = RivalOf(endpoint, newcomer);
  if (rival == nullptr) return false;
  Inquire(*rival, patience,
          [id = newcomer.cluster_id(), second = Introduce(newcomer, from.node_id()),
           node_id = rival->peer->node_id(),
           verdict = std::move(verdict)](const absl::StatusOr<v1::Party>& first) mutable {
            if (absl::IsNotFound(first.status())) return verdict(absl::OkStatus());
            if (!first.ok()) {
              return verdict(absl::DeadlineExceededError(
                  absl::StrCat("cluster id ", id, " is still linked to a process on node ", node_id,
                               ", whose daemon does not answer; try again")));
            }
            verdict(absl::FailedPreconditionError(
                absl::StrCat("cluster id ", id, " is taken: ", Introduce(*first, node_id),
                             " is linked under it, and ", second,
                             " has it too; give each its own cluster id, or unlink the first")));
          });
  return true;
}

void Arbiter::Inquire(const Channel& channel, driver::Clock::duration patience, Answer answer) {
  const InquiryKey key(channel.id, ++last_request_);
  inquiries_[key] = {std::move(answer), control_.After(patience, [this, key] {
                       Conclude(key, absl::DeadlineExceededError("its peer does not answer"));
                     })};
  v1::PeerMessage message;
  v1::Inquire& inquire = *message.mutable_inquire();
  inquire.set_request(key.second);
  inquire.set_caller_channel(channel.id);
  inquire.set_receiver_channel(channel.remote.channel);
  channel.peer->Send(std::move(message));
}

// The answer waits for a turn of its own, since it may change channels and a watcher must not.
void Arbiter::Conclude(InquiryKey key, absl::StatusOr<v1::Party> result) {
  Inquiry& inquiry = inquiries_.at(key);
  if (std::exchange(inquiry.concluded, true)) return;
  inquiry.timer = control_.After({}, [this, key, found = std::move(result)] {
    inquiries_.extract(key).mapped().answer(found);
  });
}

void Arbiter::OnChange(const Channel& channel) {
  if (channel.ready()) return;
  if (const auto held = held_ids_.extract(channel.id)) {
    holders_.erase({channel.endpoint, held.mapped(), channel.id});
  }
  for (auto next = inquiries_.lower_bound({channel.id, 0});
       next != inquiries_.end() && next->first.first == channel.id; ++next) {
    Conclude(next->first, absl::NotFoundError("the channel is no longer ready"));
  }
}

void Arbiter::OnPeerMessage(Peer& peer, const v1::PeerMessage& message) {
  if (message.has_inquire()) OnInquire(peer, message.inquire());
  if (message.has_inquired()) OnInquired(peer, message.inquired());
}

void Arbiter::OnInquire(Peer& peer, const v1::Inquire& inquire) {
  v1::PeerMessage message;
  v1::Inquired& inquired = *message.mutable_inquired();
  inquired.set_request(inquire.request());
  inquired.set_caller_channel(inquire.caller_channel());
  const Channel* const channel = channels_.Find(inquire.receiver_channel(), peer);
  if (channel != nullptr && channel->state != ChannelState::kFaulted &&
      !channel->endpoint->owner.has_ended()) {
    channel->endpoint->Describe(*inquired.mutable_party());
  }
  peer.Send(std::move(message));
}

void Arbiter::OnInquired(const Peer& peer, const v1::Inquired& inquired) {
  const InquiryKey key(inquired.caller_channel(), inquired.request());
  Channel* const channel = channels_.Find(key.first, peer);
  if (channel == nullptr || !inquiries_.contains(key)) return;
  if (inquired.has_party()) return Conclude(key, inquired.party());
  channels_.Fail(*channel, absl::AbortedError("the other end has ended or unlinked"));
}

}  // namespace npulink::daemon
