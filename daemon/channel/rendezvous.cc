#include "daemon/channel/rendezvous.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "proto/base/status_macros.h"
#include "proto/outcome.h"

namespace npulink::daemon {
namespace {

constexpr size_t kMaxKeyBytes = 512;
constexpr int kMaxChannelsPerCall = 16384;
// The limit counts the calls of all peers together. One tenant's are as many as its quota of
// channels.
constexpr size_t kMaxWaitingCalls = size_t{1} << 23;
// The other daemon may simply not have started yet.
constexpr std::chrono::seconds kRedialPause{1};
// The daemon of a cluster id's holder gets this long to answer, or to be given up as lost.
constexpr std::chrono::minutes kContestPatience{2};

std::string PlaceOf(const std::string& tenant, bool same_node, const std::string& key) {
  return absl::StrCat(tenant, same_node ? "=" : ">", key);
}

absl::Status CheckKey(const std::string& key) {
  if (key.size() <= kMaxKeyBytes && std::ranges::all_of(key, absl::ascii_isprint)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("a channel's key is at most ", kMaxKeyBytes, " printable ASCII characters"));
}

ChannelTerms TermsOf(const v1::ChannelSpec& spec) {
  ChannelTerms terms{.signals = spec.signals(), .holds_cluster_id = spec.holds_cluster_id()};
  if (spec.has_only()) {
    terms.regions.emplace(spec.only().regions().begin(), spec.only().regions().end());
    std::ranges::sort(*terms.regions);
  }
  return terms;
}

void DescribeCall(const Channel& channel, v1::Meet& meet) {
  meet.set_caller_channel(channel.id);
  channel.endpoint->Describe(*meet.mutable_caller());
  meet.set_key(channel.name);
}

void RefuseCall(Peer& peer, const v1::Meet& meet, const absl::Status& reason) {
  v1::PeerMessage message;
  message.mutable_refuse()->set_caller_channel(meet.caller_channel());
  *message.mutable_refuse()->mutable_reason() = ToOutcome(reason);
  peer.Send(std::move(message));
}

}  // namespace

Rendezvous::Rendezvous(driver::Executor& control, const Topology& topology, PeerTable& peers,
                       ChannelTable& channels, Arbiter& arbiter, Handles& handles,
                       const Tenants& tenants)
    : control_(control),
      topology_(topology),
      peers_(peers),
      channels_(channels),
      arbiter_(arbiter),
      handles_(handles),
      tenants_(tenants) {
  channels_.Watch([this](const Channel& channel) { OnChange(channel); });
}

absl::StatusOr<std::shared_ptr<const Rendezvous::Remote>> Rendezvous::Locate(
    const std::string& remote_ip) const {
  auto remote = std::make_shared<Remote>();
  if (remote_ip.empty()) return remote;
  std::optional<config::IpAddress> ip;
  for (const absl::string_view text : absl::StrSplit(remote_ip, ',')) {
    const std::optional<config::IpAddress> next = config::IpAddress::Parse(text);
    if (!next)
      return absl::InvalidArgumentError(
          absl::StrCat("\"", text.substr(0, 64), "\" is not an IP address"));
    const bool listed = !topology_.NodesAt(*next).empty();
    if (listed || !ip) ip = next;
    if (listed) break;
  }
  ASSIGN_OR_RETURN(const bool elsewhere, topology_.IsRemote(*ip));
  if (elsewhere) remote->ip = ip;
  return remote;
}

absl::StatusOr<std::vector<Rendezvous::Pending>> Rendezvous::Check(
    const Endpoint& endpoint, const v1::OpenChannelsRequest& request) const {
  std::vector<uint64_t> handles;
  std::vector<Pending> ends;
  std::map<std::string, std::shared_ptr<const Remote>> remotes;
  std::shared_ptr<const ChannelTerms> terms;
  for (const v1::ChannelSpec& spec : request.channels()) {
    RETURN_IF_ERROR(CheckKey(spec.key()));
    std::shared_ptr<const Remote>& remote = remotes[spec.remote_ip()];
    if (remote == nullptr) {
      ASSIGN_OR_RETURN(remote, Locate(spec.remote_ip()));
    }
    if (ChannelTerms wanted = TermsOf(spec); terms == nullptr || *terms != wanted) {
      terms = std::make_shared<const ChannelTerms>(std::move(wanted));
    }
    handles.push_back(spec.handle());
    ends.push_back({remote, terms});
  }
  RETURN_IF_ERROR(handles_.CheckFree(endpoint.owner.session, std::move(handles)));
  RETURN_IF_ERROR(endpoint.owner.account->CheckRoom(Quota::kChannels, ends.size()));
  return ends;
}

absl::Status CheckChannelsOfCall(int count) {
  if (count <= kMaxChannelsPerCall) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("one call may open or close ", kMaxChannelsPerCall, " channels; split it"));
}

absl::Status Rendezvous::Open(Endpoint& endpoint, const v1::OpenChannelsRequest& request) {
  // As the code of a whole call, kUnavailable would tell the client that its daemon is lost.
  if (const absl::Status closed = peers_.AdmitChannel(); !closed.ok()) {
    return absl::FailedPreconditionError(closed.message());
  }
  RETURN_IF_ERROR(CheckChannelsOfCall(request.channels_size()));
  ASSIGN_OR_RETURN(std::vector<Pending> ends, Check(endpoint, request));
  const auto deadline = std::make_shared<driver::Timer>();
  uint64_t last = 0;
  for (size_t i = 0; i < ends.size(); ++i) {
    const v1::ChannelSpec& spec = request.channels(static_cast<int>(i));
    Channel& channel = channels_.CreateKeyed(endpoint, spec.dials(), spec.handle(), spec.key());
    last = channel.id;
    handles_.Add(channel);
    if (request.lost()) {
      channels_.Fail(channel, absl::UnavailableError("this node's daemon has restarted"));
      continue;
    }
    ends[i].deadline = deadline;
    pending_.emplace_hint(pending_.end(), channel.id, std::move(ends[i]));
    channel.client ? Dial(channel) : Expect(channel);
  }
  const std::chrono::milliseconds timeout(request.timeout_ms());
  *deadline = control_.After(timeout, [this, first = last + 1 - ends.size(), last, timeout] {
    Expire(first, last, timeout);
  });
  return absl::OkStatus();
}

void Rendezvous::Dial(Channel& channel) {
  const Pending& pending = pending_.at(channel.id);
  const auto peer = pending.remote->ip ? peers_.Reach(*pending.remote->ip) : peers_.self();
  if (!peer.ok()) return channels_.Fail(channel, peer.status());
  channels_.Attach(channel, *peer, pending.terms);
  v1::PeerMessage message;
  DescribeCall(channel, *message.mutable_meet());
  message.mutable_meet()->set_signals(pending.terms->signals);
  channel.peer->Send(std::move(message));
}

void Rendezvous::Expect(Channel& channel) {
  Place place =
      PlaceOf(channel.endpoint->owner.tenant, !pending_.at(channel.id).remote->ip, channel.name);
  const auto call = calls_.lower_bound(place);
  if (call == calls_.end() || call->first != place) {
    waiting_.emplace(std::move(place), channel.id);
    return;
  }
  const auto taken = calls_.extract(call);
  Answer(channel, *taken.mapped().peer, taken.mapped().meet);
}

void Rendezvous::OnMeet(Peer& peer, const v1::Meet& meet) {
  if (const absl::Status bad = CheckKey(meet.key()); !bad.ok()) return RefuseCall(peer, meet, bad);
  Place place = PlaceOf(meet.caller().tenant(), peer.is_self(), meet.key());
  for (auto end = waiting_.lower_bound({place, 0}); end != waiting_.end() && end->first == place;
       ++end) {
    Channel& channel = *channels_.Find(end->second);
    if (channel.endpoint->life != nullptr) return Answer(channel, peer, meet);
  }
  if (const absl::Status closed = peers_.AdmitChannel(); !closed.ok()) {
    return RefuseCall(peer, meet, closed);
  }
  if (calls_.size() >= kMaxWaitingCalls) {
    return RefuseCall(peer, meet,
                      absl::ResourceExhaustedError("too many channels wait at the other daemon"));
  }
  const std::string tenant = meet.caller().tenant();
  const std::shared_ptr<Account> calls = callers_.AccountOf(tenant);
  calls->Limit(tenants_.tenancy().LimitsOf(tenant));
  absl::StatusOr<Charge> charge = calls->Take(Quota::kChannels);
  if (!charge.ok()) {
    return RefuseCall(
        peer, meet,
        absl::ResourceExhaustedError(absl::StrCat("the calls that wait at the other daemon are ",
                                                  charge.status().message())));
  }
  calls_.emplace(std::move(place), Call{&peer, meet, *std::move(charge)});
}

void Rendezvous::RefuseWaitingCalls(const absl::Status& reason) {
  for (const auto& [place, call] : std::exchange(calls_, {})) {
    RefuseCall(*call.peer, call.meet, reason);
  }
}

void Rendezvous::Answer(Channel& channel, Peer& peer, const v1::Meet& meet) {
  const std::shared_ptr<const ChannelTerms> terms = pending_.at(channel.id).terms;
  absl::StatusOr<config::Route> route =
      peer.RouteTo(channel.endpoint->device, meet.caller().device());
  if (terms->signals != meet.signals()) {
    route = absl::FailedPreconditionError(absl::StrCat("one end has ", meet.signals(),
                                                       " signals and the other ", terms->signals,
                                                       "; they must agree"));
  }
  if (!route.ok()) {
    RefuseCall(peer, meet, route.status());
    return channels_.Fail(channel, route.status());
  }
  const auto decide = [this, meet](Channel* end, Peer& from, const absl::Status& verdict) {
    if (end == nullptr)
      return RefuseCall(from, meet, absl::AbortedError("the other end gave it up"));
    // A caller that was lost meanwhile dials again.
    if (!from.met()) return Expect(*end);
    if (verdict.ok()) return Answer(*end, from, meet);
    RefuseCall(from, meet, verdict);
    channels_.Fail(*end, verdict);
  };
  if (terms->holds_cluster_id && Contest(channel, peer, meet.caller(), decide)) {
    return StopWaiting(channel, pending_.at(channel.id));
  }
  channels_.Attach(channel, peer.shared_from_this(), terms);
  channels_.Accept(channel, {meet.caller_channel(), meet.caller(), *route});
  if (terms->holds_cluster_id) arbiter_.Hold(channel, meet.caller().cluster_id());
}

void Rendezvous::OnAccept(Channel& channel, const v1::Accept& accept) {
  const std::optional<ChannelTable::OtherEnd> other = channels_.Review(channel, accept);
  if (!other) return;
  if (!pending_.at(channel.id).terms->holds_cluster_id) return channels_.Join(channel, *other);
  const auto decide = [this, accept](Channel* end, Peer& from, const absl::Status& verdict) {
    if (!from.met()) return;
    if (end != nullptr && verdict.ok()) return OnAccept(*end, accept);
    ChannelTable::SendClose(from, accept.callee_channel(), verdict);
    if (end != nullptr) channels_.Fail(*end, verdict);
  };
  if (Contest(channel, *channel.peer, accept.callee(), decide)) return;
  channels_.Join(channel, *other);
  arbiter_.Hold(channel, accept.callee().cluster_id());
}

bool Rendezvous::Contest(const Channel& channel, Peer& peer, const v1::Party& other,
                         Decide decide) {
  return arbiter_.Contest(*channel.endpoint, peer, other, kContestPatience,
                          [this, id = channel.id, from = peer.shared_from_this(),
                           then = std::move(decide)](const absl::Status& verdict) mutable {
                            then(pending_.contains(id) ? channels_.Find(id) : nullptr, *from,
                                 verdict);
                          });
}

void Rendezvous::StopWaiting(const Channel& channel, const Pending& pending) {
  waiting_.erase(
      {PlaceOf(channel.endpoint->owner.tenant, !pending.remote->ip, channel.name), channel.id});
}

void Rendezvous::OnWithdraw(const Peer& peer, const v1::Meet& meet) {
  for (auto [call, end] =
           calls_.equal_range(PlaceOf(meet.caller().tenant(), peer.is_self(), meet.key()));
       call != end; ++call) {
    if (call->second.peer == &peer && call->second.meet.caller_channel() == meet.caller_channel()) {
      calls_.erase(call);
      return;
    }
  }
}

Channel* Rendezvous::FindDialling(uint64_t id, const Peer& peer) {
  return pending_.contains(id) ? channels_.Find(id, peer) : nullptr;
}

void Rendezvous::OnPeerMessage(Peer& peer, const v1::PeerMessage& message) {
  if (message.has_meet()) {
    OnMeet(peer, message.meet());
  } else if (message.has_withdraw()) {
    OnWithdraw(peer, message.withdraw());
  } else if (message.has_accept()) {
    const v1::Accept& accept = message.accept();
    if (Channel* channel = FindDialling(accept.caller_channel(), peer)) OnAccept(*channel, accept);
  } else if (message.has_refuse()) {
    Channel* channel = FindDialling(message.refuse().caller_channel(), peer);
    if (channel == nullptr) return;
    channels_.Fail(*channel, absl::AbortedError(message.refuse().reason().message()));
  }
}

void Rendezvous::OnChange(const Channel& channel) {
  if (channel.state == ChannelState::kConnecting) return;
  const auto entry = pending_.extract(channel.id);
  if (entry.empty()) return;
  if (!channel.client) {
    StopWaiting(channel, entry.mapped());
  } else if (!channel.ready() && channel.peer != nullptr) {
    v1::PeerMessage message;
    DescribeCall(channel, *message.mutable_withdraw());
    channel.peer->Send(std::move(message));
  }
}

void Rendezvous::OnPeerLost(Peer& peer, const absl::Status& reason) {
  std::erase_if(calls_, [&peer](const auto& entry) { return entry.second.peer == &peer; });
  for (const auto& [id, pending] : pending_) {
    Channel* channel = channels_.Find(id, peer);
    if (channel == nullptr || peer.is_self()) continue;
    channels_.Detach(*channel, reason);
    if (!redial_) redial_ = control_.After(kRedialPause, [this] { Redial(); });
  }
}

void Rendezvous::Redial() {
  redial_.reset();
  for (auto next = pending_.begin(); next != pending_.end();) {
    Channel& channel = *channels_.Find(next++->first);
    if (channel.client && channel.peer == nullptr) Dial(channel);
  }
}

void Rendezvous::Expire(uint64_t first, uint64_t last, std::chrono::milliseconds timeout) {
  for (auto next = pending_.lower_bound(first); next != pending_.end() && next->first <= last;) {
    Channel& channel = *channels_.Find(next++->first);
    const bool reached = !channel.client || (channel.peer != nullptr && channel.peer->ready());
    channels_.Fail(channel, absl::DeadlineExceededError(absl::StrCat(
                                "no other end with this key came within ", timeout.count(), " ms",
                                reached || channel.reason.ok() ? "" : ": ",
                                reached ? "" : channel.reason.message())));
  }
}

}  // namespace npulink::daemon
