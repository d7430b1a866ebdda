#include "daemon/link/unlinker.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/ipc/status_macros.h"
#include "proto/outcome.h"

namespace npulink::daemon {
namespace {

// For the transfers that a forced unlink cancels at its deadline to let go.
constexpr std::chrono::milliseconds kFenceGrace{50};
// Of a conduit with no transfer: its path, its session's table and whoever asks.
constexpr int kHoldersWhenIdle = 3;

absl::Status CannotUnlink(absl::string_view other, absl::string_view cause) {
  return absl::UnavailableError(
      absl::StrCat("cannot unlink ", other, ": ", cause, "; force removes this end alone"));
}

void SendParted(Peer& peer, uint64_t request, const absl::Status& outcome) {
  v1::PeerMessage message;
  message.mutable_parted()->set_request(request);
  *message.mutable_parted()->mutable_outcome() = ToOutcome(outcome);
  peer.Send(std::move(message));
}

}  // namespace

void Unlinker::Unlink(Endpoint& endpoint, absl::Span<const LinkTarget> targets, bool force,
                      std::chrono::milliseconds timeout, Batch::Done done) {
  const auto batch = std::make_shared<Batch>(targets.size(), std::move(done));
  const uint64_t first = last_id_ + 1;
  for (size_t index = 0; index < targets.size(); ++index) {
    Parting parting{.batch = batch, .index = index};
    const LinkTarget& target = targets[index];
    const Channel* const channel = endpoint.LinkTo(target.cluster_id);
    const bool gone =
        target.handle != 0 && (channel == nullptr || channel->handle != target.handle);
    if (absl::Status bad = force || gone ? absl::OkStatus() : Address(endpoint, target, parting);
        !bad.ok()) {
      batch->results[index] = std::move(bad);
      continue;
    }
    for (auto [next, end] = endpoint.closing_links.equal_range(target.cluster_id); next != end;
         ++next) {
      parting.closing.push_back(next->second);
    }
    if (channel != nullptr && !gone) {
      parting.channel = channel->id;
      parting.conduit = channel->conduit;
    }
    partings_.emplace(++last_id_, std::move(parting));
    Drain(last_id_, control_.Now() + timeout);
  }
  batch->deadline = control_.After(force ? timeout + kFenceGrace : timeout,
                                   [this, first, last = last_id_, timeout] {
                                     for (uint64_t id = first; id <= last; ++id)
                                       Expire(id, timeout);
                                   });
}

absl::Status Unlinker::Address(const Endpoint& endpoint, const LinkTarget& target,
                               Parting& parting) {
  if (target.name.empty()) return AddressOtherEnd(endpoint.LinkTo(target.cluster_id), parting);
  ASSIGN_OR_RETURN(const config::HostPort name, config::HostPort::Parse(target.name));
  ASSIGN_OR_RETURN(parting.peer, peers_.Reach(name.ip));
  parting.request.set_name(name.ToString());
  endpoint.Describe(*parting.request.mutable_caller());
  return absl::OkStatus();
}

absl::Status Unlinker::AddressOtherEnd(const Channel* link, Parting& parting) {
  // Nobody is left to ask.
  if (link == nullptr || link->state == ChannelState::kFaulted) return absl::OkStatus();
  const std::string other = absl::StrCat("cluster ", link->cluster_id);
  if (!link->ready()) return CannotUnlink(other, link->reason.message());
  parting.peer = link->peer;
  parting.request.set_name(other);
  parting.request.set_receiver_channel(link->remote.channel);
  return absl::OkStatus();
}

void Unlinker::Drain(uint64_t id, driver::Clock::time_point deadline) {
  const std::shared_ptr<Conduit> conduit = partings_.at(id).conduit.lock();
  Fence drained = MakeFence(control_, [this, id] { Ask(id); });
  if (conduit == nullptr) return;
  ++conduit->unlinks;
  if (conduit.use_count() == kHoldersWhenIdle) return;
  conduit->path->Drain(conduit->channel, deadline, std::move(drained));
}

void Unlinker::Ask(uint64_t id) {
  const auto found = partings_.find(id);
  if (found == partings_.end()) return;
  const Parting& parting = found->second;
  if (parting.peer == nullptr) return Remove(id);
  v1::PeerMessage message;
  *message.mutable_part() = parting.request;
  message.mutable_part()->set_request(id);
  parting.peer->Send(std::move(message));
}

void Unlinker::Remove(uint64_t id) {
  Parting& parting = partings_.at(id);
  parting.peer = nullptr;
  const Fence fence = MakeFence(control_, [this, id] { Settle(id, absl::OkStatus()); });
  if (Channel* channel = channels_.Find(parting.channel)) {
    channels_.Close(*channel, absl::AbortedError("the other end was unlinked by force"), fence);
  }
  // Another call, or the other end, may have closed the link first.
  parting.closing.push_back(parting.conduit);
  for (const std::weak_ptr<Conduit>& weak : parting.closing) {
    if (const std::shared_ptr<Conduit> held = weak.lock()) held->Revoke(held->reason(), fence);
  }
}

void Unlinker::Expire(uint64_t id, std::chrono::milliseconds timeout) {
  const auto found = partings_.find(id);
  if (found == partings_.end()) return;
  if (found->second.peer != nullptr) {
    return Refused(id, absl::StrCat("no answer within ", timeout.count(), " ms"));
  }
  Remove(id);
  Settle(id, absl::DataLossError("unfenced: the link is gone, but its transfers have not let go "
                                 "of their memory yet"));
}

void Unlinker::Refused(uint64_t id, absl::string_view cause) {
  Settle(id, CannotUnlink(partings_.at(id).request.name(), cause));
}

void Unlinker::Settle(uint64_t id, absl::Status result) {
  const auto entry = partings_.extract(id);
  if (entry.empty()) return;
  const Parting& parting = entry.mapped();
  if (const std::shared_ptr<Conduit> conduit = parting.conduit.lock()) --conduit->unlinks;
  parting.batch->results[parting.index] = std::move(result);
}

void Unlinker::OnPeerMessage(Peer& peer, const v1::PeerMessage& message) {
  if (message.has_part()) return OnPart(peer, message.part());
  if (!message.has_parted()) return;
  const uint64_t id = message.parted().request();
  const auto found = partings_.find(id);
  if (found == partings_.end() || found->second.peer.get() != &peer) return;
  const absl::Status outcome = FromOutcome(message.parted().outcome());
  outcome.ok() ? Remove(id) : Refused(id, outcome.message());
}

void Unlinker::OnPeerLost(Peer& peer, const absl::Status& reason) {
  for (auto next = partings_.begin(); next != partings_.end();) {
    const auto& [id, parting] = *next++;
    if (parting.peer.get() == &peer) Refused(id, reason.message());
  }
}

void Unlinker::OnPart(Peer& peer, const v1::Part& part) {
  Channel* channel = channels_.Find(part.receiver_channel(), peer);
  if (part.receiver_channel() == 0) {
    const absl::StatusOr<Endpoint*> endpoint = names_.Find(part.name(), TenantOf(part.caller()));
    if (!endpoint.ok()) return SendParted(peer, part.request(), endpoint.status());
    channel = (*endpoint)->LinkTo(part.caller().cluster_id());
    // Another endpoint with the same id has no say over a link that works, or may work again.
    if (channel != nullptr && channel->state != ChannelState::kFaulted &&
        !channel->remote.Is(part.caller())) {
      channel = nullptr;
    }
  }
  const Fence fence = MakeFence(control_, [to = peer.shared_from_this(), request = part.request()] {
    SendParted(*to, request, absl::OkStatus());
  });
  if (channel != nullptr) {
    channels_.Close(*channel, absl::AbortedError("the other end was unlinked on request"), fence);
  }
}

}  // namespace npulink::daemon
