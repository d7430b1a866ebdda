#include "daemon/link/unlinker.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"
#include "proto/outcome.h"

namespace npulink::daemon {
namespace {

// The transfers that a forced unlink cancels at its deadline get this long to let go.
constexpr std::chrono::milliseconds kFenceGrace{50};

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
    PendingUnlink unlink{.batch = batch, .index = index};
    const LinkTarget& target = targets[index];
    const Channel* const channel = endpoint.LinkTo(target.cluster_id);
    const bool gone =
        target.handle != 0 && (channel == nullptr || channel->handle != target.handle);
    if (absl::Status bad = force || gone ? absl::OkStatus() : Address(endpoint, target, unlink);
        !bad.ok()) {
      batch->results[index] = std::move(bad);
      continue;
    }
    for (auto [next, end] = endpoint.closing_links.equal_range(target.cluster_id); next != end;
         ++next) {
      unlink.closing.push_back(next->second);
    }
    if (channel != nullptr && !gone) {
      unlink.channel = channel->id;
      unlink.access = channel->access;
    }
    unlinks_.emplace(++last_id_, std::move(unlink));
    AwaitTransfers(last_id_, control_.Now() + timeout);
  }
  batch->deadline = control_.After(force ? timeout + kFenceGrace : timeout,
                                   [this, first, last = last_id_, timeout] {
                                     for (uint64_t id = first; id <= last; ++id)
                                       Expire(id, timeout);
                                   });
}

absl::Status Unlinker::Address(const Endpoint& endpoint, const LinkTarget& target,
                               PendingUnlink& unlink) {
  if (target.name.empty()) return AddressOtherEnd(endpoint.LinkTo(target.cluster_id), unlink);
  ASSIGN_OR_RETURN(const config::HostPort name, config::HostPort::Parse(target.name));
  ASSIGN_OR_RETURN(unlink.peer, peers_.Reach(name.ip));
  unlink.request.set_name(name.ToString());
  endpoint.Describe(*unlink.request.mutable_caller());
  return absl::OkStatus();
}

absl::Status Unlinker::AddressOtherEnd(const Channel* link, PendingUnlink& unlink) {
  // Nobody is left to ask.
  if (link == nullptr || link->state == ChannelState::kFaulted) return absl::OkStatus();
  const std::string other = absl::StrCat("cluster ", link->cluster_id);
  if (!link->ready()) return CannotUnlink(other, link->reason.message());
  unlink.peer = link->peer;
  unlink.request.set_name(other);
  unlink.request.set_receiver_channel(link->remote.channel);
  return absl::OkStatus();
}

void Unlinker::AwaitTransfers(uint64_t id, driver::Clock::time_point deadline) {
  const std::shared_ptr<ChannelAccess> access = unlinks_.at(id).access.lock();
  Fence idle = MakeFence(control_, [this, id] { Ask(id); });
  if (access == nullptr) return;
  ++access->unlinks;
  if (access->transfer_ends != 0) access->path->AwaitTransfers(*access, deadline, std::move(idle));
}

void Unlinker::Ask(uint64_t id) {
  const auto found = unlinks_.find(id);
  if (found == unlinks_.end()) return;
  const PendingUnlink& unlink = found->second;
  if (unlink.peer == nullptr) return Remove(id);
  v1::PeerMessage message;
  *message.mutable_part() = unlink.request;
  message.mutable_part()->set_request(id);
  unlink.peer->Send(std::move(message));
}

void Unlinker::Remove(uint64_t id) {
  PendingUnlink& unlink = unlinks_.at(id);
  unlink.peer = nullptr;
  const Fence fence = MakeFence(control_, [this, id] { Settle(id, absl::OkStatus()); });
  if (Channel* channel = channels_.Find(unlink.channel)) {
    channels_.Close(*channel, absl::AbortedError("the other end was unlinked by force"), fence);
  }
  // Another call, or the other end, may have closed the link first.
  unlink.closing.push_back(unlink.access);
  for (const std::weak_ptr<ChannelAccess>& weak : unlink.closing) {
    if (const std::shared_ptr<ChannelAccess> held = weak.lock())
      held->Revoke(held->reason(), fence);
  }
}

void Unlinker::Expire(uint64_t id, std::chrono::milliseconds timeout) {
  const auto found = unlinks_.find(id);
  if (found == unlinks_.end()) return;
  if (found->second.peer != nullptr) {
    return Refused(id, absl::StrCat("no answer within ", timeout.count(), " ms"));
  }
  Remove(id);
  Settle(id, absl::DataLossError("unfenced: the link is gone, but its transfers have not let go "
                                 "of their memory yet"));
}

void Unlinker::Refused(uint64_t id, absl::string_view cause) {
  Settle(id, CannotUnlink(unlinks_.at(id).request.name(), cause));
}

void Unlinker::Settle(uint64_t id, absl::Status result) {
  const auto entry = unlinks_.extract(id);
  if (entry.empty()) return;
  const PendingUnlink& unlink = entry.mapped();
  if (const std::shared_ptr<ChannelAccess> access = unlink.access.lock()) --access->unlinks;
  unlink.batch->results[unlink.index] = std::move(result);
}

void Unlinker::OnPeerMessage(Peer& peer, const v1::PeerMessage& message) {
  if (message.has_part()) return OnPart(peer, message.part());
  if (!message.has_parted()) return;
  const uint64_t id = message.parted().request();
  const auto found = unlinks_.find(id);
  if (found == unlinks_.end() || found->second.peer.get() != &peer) return;
  const absl::Status outcome = FromOutcome(message.parted().outcome());
  outcome.ok() ? Remove(id) : Refused(id, outcome.message());
}

void Unlinker::OnPeerLost(Peer& peer, const absl::Status& reason) {
  for (auto next = unlinks_.begin(); next != unlinks_.end();) {
    const auto& [id, unlink] = *next++;
    if (unlink.peer.get() == &peer) Refused(id, reason.message());
  }
}

void Unlinker::OnPart(Peer& peer, const v1::Part& part) {
  Channel* channel = channels_.Find(part.receiver_channel(), peer);
  if (part.receiver_channel() == 0) {
    const absl::StatusOr<Endpoint*> endpoint = names_.Find(part.name(), part.caller().tenant());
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
