#include "daemon/admin/prober.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"
#include "proto/outcome.h"

namespace npulink::daemon {
namespace {

constexpr size_t kMaxProbeEnds = 8;
constexpr size_t kMaxRecentEnds = 40;
constexpr std::chrono::seconds kRecentFor{10};

// A probe's steps are the pings, and then pulls and pushes in turn, from a pull to a pull.
constexpr size_t kPings = 15;
constexpr size_t kProbeSteps = kPings + 9;

bool IsPush(size_t step) { return step >= kPings && (step - kPings) % 2 == 1; }

v1::ProbeSpeed SpeedOf(std::vector<driver::Clock::duration> times) {
  v1::ProbeSpeed speed;
  for (size_t step = kPings; step < times.size(); ++step) {
    const double rate = ScratchEnd::kBytes / std::chrono::duration<double>(times[step]).count();
    const auto whole = static_cast<uint64_t>(rate);
    if (IsPush(step)) {
      speed.set_push_bytes_per_s(std::max(speed.push_bytes_per_s(), whole));
    } else {
      speed.set_pull_bytes_per_s(std::max(speed.pull_bytes_per_s(), whole));
    }
    speed.set_bytes(speed.bytes() + ScratchEnd::kBytes);
  }
  times.resize(kPings);
  std::ranges::sort(times);
  speed.set_round_trip_us(std::chrono::ceil<std::chrono::microseconds>(times[kPings / 2]).count());
  return speed;
}

// Host memory is on no device, so the cluster description has no route for it.
config::Route RouteOver(const Peer& peer) {
  if (peer.is_self()) return config::Route::kLocal;
  return peer.transport() == "roce" ? config::Route::kRoce : config::Route::kTcp;
}

std::string Stall(const Channel& channel) {
  if (channel.ready()) return "a transfer did not end";
  if (channel.peer->ready()) return "the daemon did not answer";
  return channel.peer->rails().empty() ? "the daemon was not reached"
                                       : "the daemon answered, but no rail came up";
}

}  // namespace

Prober::Prober(const Session::Context& context) : context_(context) {
  context_.channels.Watch([this](const Channel& channel) {
    if (channel.state != ChannelState::kClosed || !ends_.contains(channel.id)) return;
    context_.control.Post([this, id = channel.id, reason = channel.reason] { Finish(id, reason); });
  });
}

absl::StatusOr<Channel*> Prober::Open(std::shared_ptr<Peer> peer, uid_t user, bool calls,
                                      std::chrono::milliseconds life) {
  const driver::Clock::time_point now = context_.control.Now();
  while (!recent_.empty() && now - recent_.front() >= kRecentFor) recent_.pop_front();
  if (ends_.size() >= kMaxProbeEnds || recent_.size() >= kMaxRecentEnds) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a daemon takes ", kMaxProbeEnds, " ends of probes at once, and ",
                     kMaxRecentEnds, " in ", kRecentFor.count(), " s"));
  }
  recent_.push_back(now);
  ASSIGN_OR_RETURN(std::unique_ptr<ScratchEnd> scratch, ScratchEnd::Create(context_, user));
  Channel& channel = context_.channels.CreateLink(scratch->endpoint(), std::move(peer), calls);
  End& end = ends_[channel.id];
  end.scratch = std::move(scratch);
  end.deadline = context_.control.After(life, [this, id = channel.id, life] {
    if (const Channel* late = context_.channels.Find(id)) {
      Finish(id, absl::DeadlineExceededError(
                     absl::StrCat(Stall(*late), " within ", life.count(), " ms")));
    }
  });
  return &channel;
}

void Prober::Probe(const std::shared_ptr<Peer>& peer, uid_t user, std::chrono::milliseconds timeout,
                   Done done) {
  const absl::StatusOr<Channel*> channel = Open(peer, user, /*calls=*/true, timeout);
  if (!channel.ok()) return done(channel.status());
  End& end = ends_.at((*channel)->id);
  end.done = std::move(done);
  end.seed = absl::Uniform<uint64_t>(absl::BitGen());
  v1::PeerMessage message;
  message.mutable_probe()->set_caller_channel((*channel)->id);
  message.mutable_probe()->set_seed(end.seed);
  peer->Send(std::move(message));
}

void Prober::Answer(Peer& peer, const v1::ProbeCall& call) {
  const absl::StatusOr<Channel*> channel =
      Open(peer.shared_from_this(), geteuid(), /*calls=*/false, kLongestProbe);
  if (channel.ok()) {
    ends_.at((*channel)->id).scratch->Fill(call.seed());
    return context_.channels.Accept(**channel,
                                    {call.caller_channel(), v1::Party(), RouteOver(peer)});
  }
  v1::PeerMessage message;
  message.mutable_refuse()->set_caller_channel(call.caller_channel());
  *message.mutable_refuse()->mutable_reason() = ToOutcome(channel.status());
  peer.Send(std::move(message));
}

void Prober::OnPeerMessage(Peer& peer, const v1::PeerMessage& message) {
  if (message.has_probe()) return Answer(peer, message.probe());
  if (!message.has_accept() && !message.has_refuse()) return;
  const v1::Accept& accept = message.accept();
  const uint64_t id =
      message.has_accept() ? accept.caller_channel() : message.refuse().caller_channel();
  Channel* channel = ends_.contains(id) ? context_.channels.Find(id, peer) : nullptr;
  if (channel == nullptr || channel->ready()) return;
  if (message.has_refuse()) {
    const absl::Status reason = FromOutcome(message.refuse().reason());
    return Finish(id, reason.ok() ? absl::InternalError("it refused without a reason") : reason);
  }
  context_.channels.Join(*channel, {accept.callee_channel(), accept.callee(), RouteOver(peer)});
  StartNext(*channel);
}

void Prober::StartNext(Channel& channel) {
  End& end = ends_.at(channel.id);
  const size_t step = end.times.size();
  if (step == kProbeSteps) return Finish(channel.id, absl::OkStatus());
  // Before a pull the buffer gets another pattern, so that no byte is right unless it arrives.
  if (step >= kPings) end.scratch->Fill(IsPush(step) ? ++end.seed : ~end.seed);
  const absl::Status started = end.scratch->Start(
      channel, IsPush(step) ? Action::kPush : Action::kPull,
      step < kPings ? sizeof(uint64_t) : ScratchEnd::kBytes,
      [this, id = channel.id, began = driver::Clock::now()](absl::Status result) {
        context_.control.Post([this, id, took = driver::Clock::now() - began,
                               outcome = std::move(result)] { OnTransferred(id, took, outcome); });
      });
  if (!started.ok()) Finish(channel.id, started);
}

void Prober::OnTransferred(uint64_t id, driver::Clock::duration took, absl::Status result) {
  Channel* channel = context_.channels.Find(id);
  if (channel == nullptr) return;
  End& end = ends_.at(id);
  const size_t step = end.times.size();
  if (result.ok() && step >= kPings && !IsPush(step)) result = end.scratch->Check(end.seed);
  if (!result.ok()) return Finish(id, result);
  end.times.push_back(took);
  StartNext(*channel);
}

void Prober::Finish(uint64_t id, const absl::Status& result) {
  const auto entry = ends_.extract(id);
  if (entry.empty()) return;
  if (Channel* channel = context_.channels.Find(id)) {
    context_.channels.Close(*channel, absl::OkStatus());
  }
  End& end = entry.mapped();
  if (end.done == nullptr) return;
  result.ok() ? end.done(SpeedOf(std::move(end.times))) : end.done(result);
}

}  // namespace npulink::daemon
