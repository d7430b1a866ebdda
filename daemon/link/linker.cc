#include "daemon/link/linker.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"
#include "proto/outcome.h"

namespace npulink::daemon {
namespace {

constexpr std::chrono::milliseconds kFirstLinkPause{5};
constexpr std::chrono::milliseconds kLongestLinkPause{500};

absl::Status AlreadyLinked(uint64_t cluster_id) {
  return absl::AlreadyExistsError(absl::StrCat("cluster ", cluster_id, " is already linked"));
}

bool IsLinkedTo(const Endpoint& endpoint, const v1::Party& other) {
  const Channel* const link = endpoint.LinkTo(other.cluster_id());
  return link != nullptr && link->ready() && link->remote.Is(other);
}

void RefuseDial(Peer& peer, const v1::Dial& dial, const absl::Status& reason,
                const Channel* in_the_way = nullptr) {
  v1::PeerMessage answer;
  v1::Refuse& refuse = *answer.mutable_refuse();
  refuse.set_caller_channel(dial.caller_channel());
  *refuse.mutable_reason() = ToOutcome(reason);
  if (in_the_way != nullptr) {
    refuse.set_callee_channel(in_the_way->id);
    in_the_way->endpoint->Describe(*refuse.mutable_callee());
  }
  peer.Send(std::move(answer));
}

// When two endpoints dial each other at once, both must keep the same one of the two channels.
bool OwnCallPrevails(const Endpoint& own, const v1::Party& other) {
  return std::pair(own.owner.incarnation, own.id) <
         std::pair(other.incarnation(), other.endpoint());
}

}  // namespace

Linker::Linker(driver::Executor& control, PeerTable& peers, ChannelTable& channels,
               Arbiter& arbiter, const NameTable& names, const Directory& directory)
    : control_(control),
      peers_(peers),
      channels_(channels),
      arbiter_(arbiter),
      names_(names),
      directory_(directory) {
  channels_.Watch([this](const Channel& channel) { OnChange(channel); });
}

void Linker::OnChange(const Channel& channel) {
  const auto attempt = attempts_.find(channel.id);
  if (attempt == attempts_.end() || channel.state == ChannelState::kConnecting) return;
  const std::optional<v1::Accept>& accept = attempt->second.accept;
  if (channel.ready() || !accept) return Settle(channel.id, channel.reason);
  ChannelTable::SendClose(*channel.peer, accept->callee_channel(), absl::OkStatus());
  // The other end's call, made at the same time, may have done what this one was for.
  Settle(channel.id,
         IsLinkedTo(*channel.endpoint, accept->callee()) ? absl::OkStatus() : channel.reason);
}

void Linker::Link(Endpoint& endpoint, absl::Span<const LinkTarget> targets,
                  std::chrono::milliseconds timeout, Batch::Done done) {
  const auto batch = std::make_shared<Batch>(targets.size(), std::move(done));
  for (size_t index = 0; index < targets.size(); ++index) {
    const LinkTarget& target = targets[index];
    Try({.batch = batch,
         .index = index,
         .endpoint = &endpoint,
         .endpoint_life = endpoint.life,
         .cluster_id = target.name.empty() ? std::optional(target.cluster_id) : std::nullopt,
         .name = target.name,
         .deadline = control_.Now() + timeout});
  }
  batch->deadline =
      control_.After(timeout, [this, key = batch.get(), timeout] { Expire(key, timeout); });
}

void Linker::Try(Attempt attempt) {
  if (attempt.endpoint_life.expired()) {
    return Conclude(std::move(attempt), absl::CancelledError("this end was closed"));
  }
  const absl::StatusOr<uint64_t> channel = Begin(*attempt.endpoint, attempt);
  if (!channel.ok()) return Conclude(std::move(attempt), channel.status());
  attempts_.emplace(*channel, std::move(attempt));
}

absl::StatusOr<uint64_t> Linker::Begin(Endpoint& endpoint, Attempt& attempt) {
  RETURN_IF_ERROR(peers_.AdmitChannel());
  RETURN_IF_ERROR(endpoint.owner.account->CheckRoom(Quota::kChannels));
  ASSIGN_OR_RETURN(std::shared_ptr<Peer> peer, Resolve(attempt));
  const Channel& channel = channels_.CreateLink(endpoint, std::move(peer), /*client=*/true);
  SendDial(channel, attempt, 0);
  return channel.id;
}

absl::StatusOr<std::shared_ptr<Peer>> Linker::Resolve(Attempt& attempt) {
  if (!attempt.cluster_id) {
    ASSIGN_OR_RETURN(const config::HostPort name, config::HostPort::Parse(attempt.name));
    attempt.name = name.ToString();
    absl::StatusOr<std::shared_ptr<Peer>> peer = peers_.Reach(name.ip);
    attempt.unlisted = !peer.ok();
    return peer;
  }
  const uint64_t id = *attempt.cluster_id;
  const absl::StatusOr<Listing> listing = directory_.Find(attempt.endpoint->owner.tenant, id);
  if (listing.ok()) {
    attempt.name = listing->name.ToString();
    return peers_.ReachNode(listing->node_id);
  }
  if (const Channel* link = attempt.endpoint->LinkTo(id); link != nullptr && link->ready()) {
    attempt.batch->cluster_ids[attempt.index] = id;
    return AlreadyLinked(id);
  }
  return listing.status();
}

driver::Clock::duration Linker::PatienceOf(const Attempt& attempt) const {
  return std::max(attempt.deadline - control_.Now(), {}) / 8 * 7;
}

void Linker::SendDial(const Channel& channel, const Attempt& attempt, uint64_t replaces) const {
  v1::PeerMessage message;
  v1::Dial& dial = *message.mutable_dial();
  dial.set_caller_channel(channel.id);
  channel.endpoint->Describe(*dial.mutable_caller());
  dial.set_name(attempt.name);
  dial.set_replaces(replaces);
  dial.set_patience_ms(PatienceOf(attempt) / std::chrono::milliseconds(1));
  if (attempt.cluster_id) dial.set_cluster_id(*attempt.cluster_id);
  channel.peer->Send(std::move(message));
}

void Linker::Settle(uint64_t channel, const absl::Status& result) {
  auto entry = attempts_.extract(channel);
  if (entry.empty()) return;
  const std::string cause =
      absl::StrCat("cannot link to ", entry.mapped().name, ": ", result.message());
  Conclude(std::move(entry.mapped()), absl::Status(result.code(), cause));
}

void Linker::Conclude(Attempt attempt, const absl::Status& result) {
  Batch& batch = *attempt.batch;
  batch.results[attempt.index] = result;
  if (result.ok() || absl::IsAlreadyExists(result)) {
    const Channel* const link = attempt.endpoint->LinkTo(batch.cluster_ids[attempt.index]);
    if (link != nullptr) batch.handles[attempt.index] = link->handle;
  }
  const bool discovers = directory_.standing().state != Standing::State::kOff;
  if (!absl::IsUnavailable(result) || !discovers) return;
  if (!attempt.cluster_id && !attempt.unlisted && !directory_.IsNewcomer()) return;

  const std::pair<const Batch*, size_t> key(attempt.batch.get(), attempt.index);
  attempt.replacing = false;
  attempt.accept.reset();
  attempt.pause = std::clamp(2 * attempt.pause, kFirstLinkPause, kLongestLinkPause);
  attempt.next_try = control_.After(
      attempt.pause, [this, key] { Try(std::move(waiting_.extract(key).mapped())); });
  waiting_.emplace(key, std::move(attempt));
}

void Linker::Expire(const Batch* batch, std::chrono::milliseconds timeout) {
  std::vector<uint64_t> connecting;
  for (const auto& [id, attempt] : attempts_) {
    if (attempt.batch.get() == batch) connecting.push_back(id);
  }
  for (auto next = waiting_.lower_bound({batch, 0});
       next != waiting_.end() && next->first.first == batch; next = waiting_.erase(next)) {
    const Attempt& attempt = next->second;
    absl::Status& result = attempt.batch->results[attempt.index];
    if (!attempt.cluster_id) continue;
    result = absl::DeadlineExceededError(
        absl::StrCat(result.message(), ", after ", timeout.count(), " ms"));
  }
  for (const uint64_t id : connecting) {
    Channel& channel = *channels_.Find(id);
    const bool lacks_rail = channel.peer->met() && !channel.peer->ready();
    channels_.Fail(channel, absl::DeadlineExceededError(absl::StrCat(
                                "the daemon at ", channel.peer->address(),
                                lacks_rail ? " answers, but no rail of the data network came up"
                                           : " did not answer",
                                " within ", timeout.count(), " ms")));
  }
}

// A daemon loses itself only when it stops.
void Linker::OnPeerLost(Peer& peer, const absl::Status& /*reason*/) {
  if (peer.is_self()) waiting_.clear();
}

void Linker::OnPeerMessage(Peer& peer, const v1::PeerMessage& message) {
  if (message.has_dial()) OnDial(peer, message.dial());
  if (message.has_accept()) OnAccept(peer, message.accept());
  if (message.has_refuse()) OnRefuse(peer, message.refuse());
}

void Linker::OnDial(Peer& peer, const v1::Dial& dial) {
  const auto refuse = [&](const absl::Status& reason) { RefuseDial(peer, dial, reason); };
  if (const absl::Status closed = peers_.AdmitChannel(); !closed.ok()) return refuse(closed);
  const v1::Party& caller = dial.caller();
  const absl::StatusOr<Endpoint*> found = names_.Find(dial.name(), caller.tenant());
  if (!found.ok()) return refuse(found.status());
  Endpoint& endpoint = **found;
  if (dial.has_cluster_id() && dial.cluster_id() != endpoint.cluster_id) {
    return refuse(absl::UnavailableError(absl::StrCat(
        dial.name(), " now has the id ", endpoint.cluster_id, ", not ", dial.cluster_id())));
  }
  const absl::StatusOr<config::Route> route = peer.RouteTo(endpoint.device, caller.device());
  if (!route.ok()) return refuse(route.status());

  const auto decide = [this, weak = peer.weak_from_this(), dial](const absl::Status& verdict) {
    const std::shared_ptr<Peer> from = weak.lock();
    if (from == nullptr || !from->met()) return;
    verdict.ok() ? OnDial(*from, dial) : RefuseDial(*from, dial, verdict);
  };
  const std::chrono::milliseconds patience(dial.patience_ms());
  if (arbiter_.Contest(endpoint, peer, caller, patience, decide)) return;

  if (const Channel* old = endpoint.LinkTo(caller.cluster_id())) {
    if (old->ready() && old->id != dial.replaces()) {
      return RefuseDial(peer, dial, AlreadyLinked(endpoint.cluster_id), old);
    }
  } else if (const absl::Status full = endpoint.owner.account->CheckRoom(Quota::kChannels);
             !full.ok()) {
    return refuse({full.code(), absl::StrCat("its end is ", full.message())});
  }
  Channel& channel = channels_.CreateLink(endpoint, peer.shared_from_this(), /*client=*/false);
  channels_.File(channel, caller);
  channels_.Accept(channel, {dial.caller_channel(), caller, *route});
}

void Linker::OnAccept(Peer& peer, const v1::Accept& accept) {
  Channel* channel = channels_.Find(accept.caller_channel(), peer);
  if (channel == nullptr || !attempts_.contains(channel->id)) return;
  Attempt& attempt = attempts_.at(channel->id);
  if (attempt.accept) return;
  attempt.accept = accept;
  attempt.batch->cluster_ids[attempt.index] = accept.callee().cluster_id();
  Complete(channel->id);
}

void Linker::Complete(uint64_t id) {
  Channel& channel = *channels_.Find(id);
  const Attempt& attempt = attempts_.at(id);
  // Joining or failing the channel ends the attempt.
  const v1::Accept accept = *attempt.accept;
  const v1::Party& callee = accept.callee();
  const std::optional<ChannelTable::OtherEnd> end = channels_.Review(channel, accept);
  if (!end) return;

  const Endpoint& endpoint = *channel.endpoint;
  if (IsLinkedTo(endpoint, callee)) {
    const Channel& other = *endpoint.LinkTo(callee.cluster_id());
    const bool is_other_half = channel.peer->is_self() && other.id == accept.callee_channel();
    if (is_other_half) return channels_.Join(channel, *end);
    // Either the two calls have crossed, or the other end has dropped that link and word of it is
    // on its way. The order of the messages cannot tell, since they may take two connections.
    if (!other.client && !OwnCallPrevails(endpoint, callee)) {
      return arbiter_.Inquire(other, PatienceOf(attempt), [this, id](const auto& found) {
        Decide(id, absl::IsNotFound(found.status())
                       ? absl::OkStatus()
                       : absl::AbortedError("the other end's own call has prevailed"));
      });
    }
  }
  if (arbiter_.Contest(endpoint, *channel.peer, callee, PatienceOf(attempt),
                       [this, id](const absl::Status& verdict) { Decide(id, verdict); })) {
    return;
  }
  channels_.File(channel, callee);
  channels_.Join(channel, *end);
}

void Linker::Decide(uint64_t id, const absl::Status& verdict) {
  if (!attempts_.contains(id)) return;
  verdict.ok() ? Complete(id) : channels_.Fail(*channels_.Find(id), verdict);
}

void Linker::OnRefuse(Peer& peer, const v1::Refuse& refuse) {
  Channel* channel = channels_.Find(refuse.caller_channel(), peer);
  if (channel == nullptr || !attempts_.contains(channel->id)) return;
  Attempt& attempt = attempts_.at(channel->id);
  attempt.batch->cluster_ids[attempt.index] = refuse.callee().cluster_id();
  absl::Status reason = FromOutcome(refuse.reason());
  if (absl::IsAlreadyExists(reason) && !attempt.replacing) {
    if (!IsLinkedTo(*channel->endpoint, refuse.callee())) {
      attempt.replacing = true;
      return SendDial(*channel, attempt, refuse.callee_channel());
    }
    // The other end's call, made at the same time, has done what this one was for.
    const Channel* const own = channel->endpoint->LinkTo(refuse.callee().cluster_id());
    if (!own->client && own->id > channel->id) Settle(channel->id, absl::OkStatus());
  }
  if (reason.ok()) reason = absl::InternalError("the peer refused without a reason");
  channels_.Fail(*channel, reason);
}

}  // namespace npulink::daemon
