#include "daemon/link/linker.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/ipc/status_macros.h"
#include "proto/outcome.h"

namespace npulink::daemon {
namespace {

absl::Status Replaced() { return absl::AbortedError("a newer link has replaced it"); }

void SendDial(const Channel& channel, const std::string& name, uint64_t replaces) {
  v1::PeerMessage message;
  v1::Dial& dial = *message.mutable_dial();
  dial.set_caller_channel(channel.id);
  channel.endpoint->Describe(*dial.mutable_caller());
  dial.set_name(name);
  dial.set_replaces(replaces);
  channel.peer->Send(std::move(message));
}

// When two endpoints dial each other at once, both must keep the same one of the two channels.
bool OwnCallPrevails(const Endpoint& own, const v1::Party& other) {
  return std::pair(own.owner.incarnation, own.id) <
         std::pair(other.incarnation(), other.endpoint());
}

}  // namespace

Linker::Linker(driver::Executor& control, PeerTable& peers, ChannelTable& channels,
               const NameTable& names)
    : control_(control), peers_(peers), channels_(channels), names_(names) {
  channels_.Watch([this](const Channel& channel) {
    if (channel.state != ChannelState::kConnecting) Settle(channel.id, channel.reason);
  });
}

void Linker::Link(Endpoint& endpoint, absl::Span<const LinkTarget> targets,
                  std::chrono::milliseconds timeout, Batch::Done done) {
  const auto batch = std::make_shared<Batch>(targets.size(), std::move(done));
  std::vector<uint64_t> begun;
  for (size_t index = 0; index < targets.size(); ++index) {
    const auto channel = Begin(endpoint, {batch, index, targets[index].name});
    if (channel.ok()) {
      begun.push_back(*channel);
    } else {
      batch->results[index] = channel.status();
    }
  }
  batch->deadline = control_.After(timeout, [this, begun = std::move(begun), timeout] {
    for (const uint64_t id : begun) {
      if (!attempts_.contains(id)) continue;
      Channel& channel = *channels_.Find(id);
      channels_.Fail(channel, absl::DeadlineExceededError(
                                  absl::StrCat("the daemon at ", channel.peer->address(),
                                               " did not answer within ", timeout.count(), " ms")));
    }
  });
}

absl::StatusOr<uint64_t> Linker::Begin(Endpoint& endpoint, Attempt attempt) {
  RETURN_IF_ERROR(peers_.AdmitChannel());
  ASSIGN_OR_RETURN(const config::HostPort name, config::HostPort::Parse(attempt.name));
  RETURN_IF_ERROR(endpoint.owner.account->CheckRoom(Quota::kChannels));
  ASSIGN_OR_RETURN(std::shared_ptr<Peer> peer, peers_.Reach(name.ip));
  const Channel& channel = channels_.CreateLink(endpoint, std::move(peer), /*client=*/true);
  attempt.name = name.ToString();
  SendDial(channel, attempt.name, 0);
  attempts_.emplace(channel.id, std::move(attempt));
  return channel.id;
}

void Linker::Settle(uint64_t channel, const absl::Status& result) {
  const auto entry = attempts_.extract(channel);
  if (entry.empty()) return;
  const Attempt& attempt = entry.mapped();
  attempt.batch->results[attempt.index] = absl::Status(
      result.code(), absl::StrCat("cannot link to ", attempt.name, ": ", result.message()));
}

void Linker::OnPeerMessage(Peer& peer, const v1::PeerMessage& message) {
  if (message.has_dial()) OnDial(peer, message.dial());
  if (message.has_accept()) OnAccept(peer, message.accept());
  if (message.has_refuse()) OnRefuse(peer, message.refuse());
}

void Linker::OnDial(Peer& peer, const v1::Dial& dial) {
  v1::PeerMessage answer;
  const auto refuse = [&](const absl::Status& reason) {
    answer.mutable_refuse()->set_caller_channel(dial.caller_channel());
    *answer.mutable_refuse()->mutable_reason() = ToOutcome(reason);
    peer.Send(std::move(answer));
  };
  if (const absl::Status closed = peers_.AdmitChannel(); !closed.ok()) return refuse(closed);
  const v1::Party& caller = dial.caller();
  const absl::StatusOr<Endpoint*> found = names_.Find(dial.name(), TenantOf(caller));
  if (!found.ok()) return refuse(found.status());
  Endpoint& endpoint = **found;
  const absl::StatusOr<config::Route> route = peer.RouteTo(endpoint.device, caller.device());
  if (!route.ok()) return refuse(route.status());

  if (Channel* old = endpoint.LinkTo(caller.cluster_id())) {
    if (old->ready() && old->remote.Is(caller) && old->id != dial.replaces()) {
      answer.mutable_refuse()->set_callee_channel(old->id);
      endpoint.Describe(*answer.mutable_refuse()->mutable_callee());
      return refuse(absl::AlreadyExistsError(
          absl::StrCat("cluster ", endpoint.cluster_id, " is already linked")));
    }
    channels_.Close(*old, Replaced());
  } else if (const absl::Status full = endpoint.owner.account->CheckRoom(Quota::kChannels);
             !full.ok()) {
    return refuse({full.code(), absl::StrCat("its end is ", full.message())});
  }
  Channel& channel = channels_.CreateLink(endpoint, peer.shared_from_this(), /*client=*/false);
  channels_.File(channel, caller.cluster_id());
  channels_.Accept(channel, {dial.caller_channel(), caller, *route});
}

void Linker::OnAccept(Peer& peer, const v1::Accept& accept) {
  Channel* channel = channels_.Find(accept.caller_channel(), peer);
  if (channel == nullptr || !attempts_.contains(channel->id)) return;
  const std::optional<ChannelTable::OtherEnd> end = channels_.Review(*channel, accept);
  if (!end) return;
  const v1::Party& callee = accept.callee();
  const Attempt& attempt = attempts_.at(channel->id);
  attempt.batch->cluster_ids[attempt.index] = callee.cluster_id();
  Channel* other = channel->endpoint->LinkTo(callee.cluster_id());
  if (other != nullptr && other->ready() && other->remote.Is(callee)) {
    const bool is_other_half = peer.is_self() && other->id == accept.callee_channel();
    if (is_other_half) return channels_.Join(*channel, *end);
    const bool crossed = !other->client && other->id > channel->id;
    if (crossed && !OwnCallPrevails(*channel->endpoint, callee)) {
      Settle(channel->id, absl::OkStatus());
      ChannelTable::SendClose(peer, accept.callee_channel(), absl::OkStatus());
      return channels_.Close(*channel, absl::OkStatus());
    }
  }
  if (other != nullptr) channels_.Close(*other, Replaced());
  channels_.File(*channel, callee.cluster_id());
  channels_.Join(*channel, *end);
}

void Linker::OnRefuse(Peer& peer, const v1::Refuse& refuse) {
  Channel* channel = channels_.Find(refuse.caller_channel(), peer);
  if (channel == nullptr || !attempts_.contains(channel->id)) return;
  Attempt& attempt = attempts_.at(channel->id);
  attempt.batch->cluster_ids[attempt.index] = refuse.callee().cluster_id();
  absl::Status reason = FromOutcome(refuse.reason());
  if (absl::IsAlreadyExists(reason) && !attempt.replacing) {
    const Channel* own = channel->endpoint->LinkTo(refuse.callee().cluster_id());
    if (own == nullptr || !own->ready() || !own->remote.Is(refuse.callee())) {
      attempt.replacing = true;
      return SendDial(*channel, attempt.name, refuse.callee_channel());
    }
    // The other end's call, made at the same time, has done what this one was for.
    if (!own->client && own->id > channel->id) Settle(channel->id, absl::OkStatus());
  }
  if (reason.ok()) reason = absl::InternalError("the peer refused without a reason");
  channels_.Fail(*channel, reason);
}

}  // namespace npulink::daemon
