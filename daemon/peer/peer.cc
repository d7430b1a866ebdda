#include "daemon/peer/peer.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "daemon/log.h"
#include "daemon/peer/lane_plan.h"
#include "daemon/trust/identity.h"
#include "driver/rails/bundle.h"
#include "proto/versions.h"

namespace npulink::daemon {
namespace {

constexpr std::chrono::seconds kGreetingTimeout{10};
// For each plan. The daemon that is called waits for the other to try them all.
constexpr std::chrono::seconds kPlanTimeout{5};
constexpr std::chrono::seconds kAllPlansTimeout{20};
constexpr std::chrono::milliseconds kShortestSilenceLimit{100};

}  // namespace

template <typename... Parameters>
auto Peer::OnControl(void (Peer::*method)(Parameters...)) {
  return [&control = context_.control, weak = weak_from_this(), attempt = plan_.attempt(),
          method](std::decay_t<Parameters>... arguments) {
    control.Post([weak, attempt, method, ... values = std::move(arguments)]() mutable {
      const std::shared_ptr<Peer> self = weak.lock();
      if (self == nullptr || self->state_ == State::kLost || self->plan_.attempt() != attempt)
        return;
      (*self.*method)(std::move(values)...);
    });
  };
}

std::shared_ptr<Peer> Peer::Start(const Context& context, std::shared_ptr<Wire> wire, Origin origin,
                                  std::optional<config::HostPort> address) {
  std::shared_ptr<Peer> peer(new Peer(context, std::move(wire), origin));
  if (address) peer->address_ = address->ToString();
  peer->Allow(kGreetingTimeout);
  peer->wire_->Start(*peer);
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

void Peer::SendHello() {
  v1::PeerMessage message;
  v1::Hello& hello = *message.mutable_hello();
  hello.set_protocol_version(kPeerProtocols.oldest);
  hello.set_newest_protocol_version(kPeerProtocols.newest);
  hello.set_release(std::string(Release()));
  hello.set_silence_limit_ms(context_.silence_limit.count());
  hello.set_boot(context_.boot);
  hello.set_node_id(context_.topology.local().node_id);
  if (const auto& address = context_.topology.listen_address())
    hello.set_address(address->ToString());
  if (origin_ == Origin::kAccepted) {
    usable_ = *hello.mutable_usable() =
        UsableAddresses(context_.topology, Described(), context_.data_plane);
  }
  wire_->Send(std::move(message));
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
  const uint32_t oldest = hello.protocol_version();
  const absl::StatusOr<uint32_t> agreed = AgreeOnProtocol(
      {absl::StrCat("node ", hello.node_id()),
       hello.release(),
       {oldest, std::max(oldest, hello.newest_protocol_version())}},
      {absl::StrCat("node ", context_.topology.local().node_id), Release(), kPeerProtocols});
  if (!agreed.ok()) return Lose(agreed.status());
  protocol_version_ = *agreed;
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
        wire_->Send(std::move(message));
      },
      [this] {
        Lose(absl::DeadlineExceededError(
            absl::StrCat("it has been silent for ", context_.silence_limit.count(), " ms")));
      });
}

void Peer::TryNextPlan() {
  v1::PeerMessage message;
  v1::LanePlan& plan = *message.mutable_lane_plan() = std::move(untried_.front());
  untried_.erase(untried_.begin());
  plan.set_attempt(plan_.attempt() + 1);
  wire_->Send(message);
  Allow(kPlanTimeout);
  Follow(plan);
}

void Peer::OnPlan(const v1::LanePlan& plan) {
  const auto& offered = plan.transport() == "roce" ? usable_.roce() : usable_.tcp();
  const auto is_valid = [&](const v1::LanePlan::Rail& rail) {
    return rail.caller_ip().empty() || (config::IpAddress::Parse(rail.caller_ip()) &&
                                        std::ranges::count(offered, rail.callee_ip()) != 0);
  };
  if (origin_ != Origin::kAccepted || ready() || plan.transport() == "shm" ||
      plan.rails().empty() || static_cast<size_t>(plan.rails_size()) > driver::kMaxRails ||
      !std::ranges::all_of(plan.rails(), is_valid)) {
    return Lose(absl::InternalError("its plan for the lane is malformed, or came too late"));
  }
  Follow(plan);
}

void Peer::Follow(const v1::LanePlan& plan) {
  plan_ = plan;
  if (Described() != nullptr && context_.topology.PrefersRoce(*Described()) &&
      transport() != "roce") {
    if (fallback().empty())
      plan_.set_fallback("the other node's description does not ask for RoCE");
    if (context_.strict_roce) {
      return Lose(absl::FailedPreconditionError(
          absl::StrCat("RoCE cannot be used (", fallback(), "), and node ",
                       context_.topology.local().node_id, " runs with --strict-roce")));
    }
  }
  if (!fallback().empty()) {
    Log(Level::kWarning, "node ", node_id_, " is routed over RoCE but gets TCP: ", fallback());
  }

  const bool dials = origin_ == Origin::kDialled;
  rails_.clear();
  for (const v1::LanePlan::Rail& planned : plan_.rails()) {
    DataPlane::Rail rail{planned.caller_ip(), planned.callee_ip()};
    if (!dials) std::swap(rail.local_ip, rail.remote_ip);
    // The caller may know this daemon by another address than the one that it listens on.
    if (!dials && rail.remote_ip.empty())
      rail.local_ip = context_.topology.listen_address()->ip.ToString();
    rail.report = std::make_shared<driver::RailReport>(
        [name = absl::StrCat("the rail ", dials ? "to " : "at ",
                             dials ? rail.remote_ip : rail.local_ip, ", with node ", node_id_,
                             ",")](const driver::RailReport::Health& health) {
          if (!health.up) return Log(Level::kWarning, name, " is down: ", health.reason);
          if (health.failures > 0) Log(Level::kInfo, name, " is up again");
        });
    rails_.push_back(std::move(rail));
  }
  OpenPath(context_.data_plane.RemoteLane(*path_, transport(), dials, rails_));
}

void Peer::OpenPath(Path::MakeLane make_lane) {
  label_ = is_self() ? "local" : absl::StrCat(node_id_);
  if (Described() == nullptr && !address_.empty()) label_ = address_;
  path_->Open(std::move(make_lane), origin_ == Origin::kDialled,
              Meter(context_.data_plane.ledger(), label_, transport()),
              {.described = OnControl(&Peer::OfferLane),
               .up = OnControl(&Peer::OnLaneUp),
               .down = OnControl(&Peer::OnLaneDown)});
}

Ledger::RailName Peer::NameOf(const DataPlane::Rail& rail) const {
  const auto shown = [](const std::string& ip) { return ip.empty() ? "*" : ip; };
  return {label_, transport(), absl::StrCat(shown(rail.local_ip), "-", shown(rail.remote_ip))};
}

void Peer::OfferLane(std::string description) {
  v1::PeerMessage message;
  message.mutable_lane_offer()->set_attempt(plan_.attempt());
  message.mutable_lane_offer()->set_description(std::move(description));
  wire_->Send(std::move(message));
}

void Peer::OnLaneUp() {
  state_ = State::kReady;
  patience_ = {};
  untried_.clear();
  for (const DataPlane::Rail& rail : rails_)
    context_.data_plane.ledger().Follow(NameOf(rail), rail.report);
  if (!is_self()) Log(Level::kInfo, "met node ", node_id_, " at ", address_, " over ", transport());
  for (v1::PeerMessage& message : std::exchange(held_back_, {})) wire_->Send(std::move(message));
}

void Peer::OnLaneDown(const absl::Status& reason) {
  // RoCE that lacks locked memory gives way to the next plan.
  if (ready() || transport() != "roce") Lose(reason);
}

void Peer::Send(v1::PeerMessage message) {
  if (state_ == State::kReady) {
    wire_->Send(std::move(message));
  } else if (state_ != State::kLost) {
    held_back_.push_back(std::move(message));
  }
}

void Peer::Lose(const absl::Status& reason) {
  const State before = std::exchange(state_, State::kLost);
  if (before == State::kLost) return;
  const std::shared_ptr<Peer> self = shared_from_this();
  const std::string whom = absl::StrCat("the daemon", address_.empty() ? "" : " at ", address_);
  // A wire or a lane gives this code only for its own end, and the peer may be in good health.
  const absl::Status loss =
      absl::IsResourceExhausted(reason)
          ? absl::ResourceExhaustedError(
                absl::StrCat("this node's npulinkd lacks the means to call ", whom, " (",
                             reason.message(), "); try again, or raise its limits"))
          : absl::UnavailableError(absl::StrCat(before == State::kReady ? "lost " : "cannot reach ",
                                                whom, ": ", reason.message()));
  std::exchange(wire_, nullptr)->Close(reason);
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
