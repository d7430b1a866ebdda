#include "daemon/peer/peer.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "daemon/peer/identity.h"
#include "daemon/peer/lane_plan.h"
#include "daemon/process/log.h"
#include "proto/versions.h"

namespace npulink::daemon {
namespace {

constexpr std::chrono::seconds kGreetingTimeout{10};
// The daemon that is called waits for the other to try each of its plans for the lane.
constexpr std::chrono::seconds kAllPlansTimeout{20};
constexpr std::chrono::milliseconds kShortestSilenceLimit{100};

}  // namespace

std::shared_ptr<Peer> Peer::Start(const Context& context, std::shared_ptr<ControlStream> stream,
                                  Origin origin, std::optional<config::HostPort> address) {
  std::shared_ptr<Peer> peer(new Peer(context, std::move(stream), origin));
  if (address) peer->address_ = address->ToString();
  peer->Allow(kGreetingTimeout);
  peer->stream_->Start(*peer);
  if (origin != Origin::kAccepted) peer->SendHello();
  return peer;
}

void Peer::Allow(std::chrono::seconds time) {
  patience_ = context_.control.After(time, [this, time] {
    std::string failure = state_ == State::kGreeting
                              ? absl::StrCat("it did not answer within ", time.count(), " s")
                              : absl::StrCat("no ", transport(), " rail came up");
    if (!rails_.empty()) {
      const DataPlane::Rail& first = rails_.front();
      absl::StrAppend(&failure, ": ", first.report->health().reason);
    }
    if (untried_.empty()) return Lose(absl::DeadlineExceededError(failure));
    Log(Level::kWarning, "node ", node_id_, ": ", failure);
    for (v1::LanePlan& plan : untried_) {
      if (transport() == "roce") plan.set_fallback(failure);
    }
    TryNextPlan();
  });
}

const config::Node* Peer::Described() const {
  return is_self() ? &context_.topology.local() : context_.topology.FindPeer(node_id_, address_);
}

v1::PeerMessage Peer::NewHello() const {
  v1::PeerMessage message;
  v1::Hello& hello = *message.mutable_hello();
  hello.set_protocol_version(kPeerProtocolVersion);
  hello.set_release(std::string(Release()));
  hello.set_silence_limit_ms(context_.silence_limit.count());
  hello.set_boot(context_.boot);
  hello.set_node_id(context_.topology.local().node_id);
  if (const auto& address = context_.topology.listen_address())
    hello.set_address(address->ToString());
  return message;
}

void Peer::SendHello() {
  v1::PeerMessage message = NewHello();
  if (origin_ == Origin::kAccepted) {
    usable_ = *message.mutable_hello()->mutable_usable() =
        UsableAddresses(context_.topology, Described(), context_.data_plane);
  }
  stream_->Send(std::move(message));
}

void Peer::OnMessage(const v1::PeerMessage& message) {
  const std::shared_ptr<Peer> self = shared_from_this();
  if (message.has_hello() != (state_ == State::kGreeting)) {
    return Lose(absl::InternalError("it did not begin with one greeting"));
  }
  if (message.has_hello()) return OnHello(message.hello());
  if (heartbeat_) heartbeat_->Heard();
  if (message.has_beat()) return;
  if (message.has_lane_plan()) return OnPlan(message.lane_plan());
  if (!message.has_lane_offer()) return context_.observer.OnPeerMessage(*this, message);
  const v1::LaneOffer& offer = message.lane_offer();
  if (offer.attempt() == plan_.attempt()) path_->Connect(offer.description());
}

void Peer::OnHello(const v1::Hello& hello) {
  const absl::Status agreed = CheckSameProtocol(
      {absl::StrCat("node ", hello.node_id()), hello.release(), hello.protocol_version()},
      {absl::StrCat("node ", context_.topology.local().node_id), Release(), kPeerProtocolVersion});
  if (!agreed.ok()) return Lose(agreed);
  release_ = ShownRelease(hello.release());
  if (origin_ == Origin::kDialled) {
    const absl::Status genuine =
        CheckNodeAt(context_.topology, hello.node_id(), config::HostPort::Parse(address_)->ip);
    if (!genuine.ok()) return Lose(genuine);
  }
  state_ = State::kOpeningLane;
  node_id_ = hello.node_id();
  boot_ = hello.boot();
  if (!is_self()) StartHeartbeat(hello);
  if (origin_ == Origin::kSelf) {
    plan_.set_transport("shm");
    OpenPath(context_.data_plane.LocalLane(*path_));
  } else if (origin_ == Origin::kAccepted) {
    const auto address = config::HostPort::Parse(hello.address());
    if (address.ok() && !address->ip.is_wildcard()) address_ = address->ToString();
    SendHello();
    Allow(kAllPlansTimeout);
  } else {
    untried_ = PlanLanes(context_.topology, Described(),
                         UsableAddresses(context_.topology, Described(), context_.data_plane),
                         hello.usable(), config::HostPort::Parse(address_)->ip);
    TryNextPlan();
  }
  if (state_ != State::kLost) context_.observer.OnPeerMet(*this);
}

void Peer::StartHeartbeat(const v1::Hello& hello) {
  const std::chrono::milliseconds others_limit(hello.silence_limit_ms());
  heartbeat_.emplace(
      context_.control, context_.silence_limit, std::max(others_limit, kShortestSilenceLimit),
      [this] {
        v1::PeerMessage message;
        message.mutable_beat();
        stream_->Send(std::move(message));
      },
      [this] {
        Lose(absl::DeadlineExceededError(
            absl::StrCat("it has been silent for ", context_.silence_limit.count(), " ms")));
      });
}

void Peer::Send(v1::PeerMessage message) {
  if (state_ == State::kReady) {
    stream_->Send(std::move(message));
  } else if (state_ != State::kLost) {
    held_back_.push_back(std::move(message));
  }
}

void Peer::Lose(const absl::Status& reason, absl::string_view lost) {
  const State before = std::exchange(state_, State::kLost);
  if (before == State::kLost) return;
  const std::shared_ptr<Peer> self = shared_from_this();
  const std::string whom = absl::StrCat(lost, address_.empty() ? "" : " at ", address_);
  // A control stream or a lane gives this code only for its own end, and the peer may be in good
  // health.
  const absl::Status loss =
      absl::IsResourceExhausted(reason)
          ? absl::ResourceExhaustedError(
                absl::StrCat("this node's npulinkd lacks the means to call ", whom, " (",
                             reason.message(), "); try again, or raise its limits"))
          : absl::UnavailableError(absl::StrCat(before == State::kReady ? "lost " : "cannot reach ",
                                                whom, ": ", reason.message()));
  std::exchange(stream_, nullptr)->Close(reason);
  path_->Close(loss);
  patience_ = {};
  heartbeat_.reset();
  held_back_ = {};
  context_.observer.OnPeerLost(*this, loss);
}

absl::StatusOr<config::Route> Peer::RouteTo(int local_device, int remote_device) const {
  const config::Node* node = Described();
  if (node == nullptr) return config::Route::kTcp;
  return context_.topology.RouteTo(local_device, {*node, remote_device});
}

}  // namespace npulink::daemon
