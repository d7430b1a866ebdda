#include "daemon/peer/peer.h"

#include <type_traits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "daemon/log.h"

namespace npulink::daemon {
namespace {

constexpr std::chrono::seconds kMeetingTimeout{10};

}  // namespace

template <typename... Parameters>
auto Peer::OnControl(void (Peer::*method)(Parameters...)) {
  return [&control = context_.control, weak = weak_from_this(),
          method](std::decay_t<Parameters>... arguments) {
    control.Post([weak, method, ... values = std::move(arguments)]() mutable {
      const std::shared_ptr<Peer> self = weak.lock();
      if (self != nullptr && self->state_ != State::kLost) (*self.*method)(std::move(values)...);
    });
  };
}

std::shared_ptr<Peer> Peer::Start(const Context& context, std::shared_ptr<Wire> wire, Origin origin,
                                  std::optional<config::HostPort> address) {
  std::shared_ptr<Peer> peer(new Peer(context, std::move(wire), origin));
  peer->transport_ = origin == Origin::kSelf ? "shm" : "tcp";
  driver::LaneOptions options{.dials = origin == Origin::kDialled};
  if (address) {
    peer->address_ = address->ToString();
    options.remote_ip = address->ip.ToString();
  }
  auto [path, make_lane] = context.fabric.AddPath(peer->transport_, std::move(options));
  peer->path_ = std::move(path);
  peer->make_lane_ = std::move(make_lane);

  peer->patience_ = context.control.After(kMeetingTimeout, [self = peer.get()] {
    self->Lose(absl::DeadlineExceededError(
        absl::StrCat(self->state_ == State::kGreeting ? "it did not answer" : "no lane came up",
                     " within ", kMeetingTimeout.count(), " s")));
  });
  peer->wire_->Start(*peer);
  if (origin != Origin::kAccepted) peer->SendHello();
  return peer;
}

void Peer::SendHello() {
  v1::PeerMessage message;
  v1::Hello& hello = *message.mutable_hello();
  hello.set_protocol_version(kPeerProtocolVersion);
  hello.set_boot(context_.boot);
  hello.set_node_id(context_.topology.local().node_id);
  if (const auto& address = context_.topology.listen_address())
    hello.set_address(address->ToString());
  wire_->Send(std::move(message));
}

void Peer::OnMessage(const v1::PeerMessage& message) {
  const std::shared_ptr<Peer> self = shared_from_this();
  if (message.has_hello() != (state_ == State::kGreeting)) {
    return Lose(absl::InternalError("it did not begin with one greeting"));
  }
  if (message.has_hello()) return OnHello(message.hello());
  if (message.has_lane_offer()) return path_->Connect(message.lane_offer().description());
  context_.observer.OnPeerMessage(*this, message);
}

void Peer::OnHello(const v1::Hello& hello) {
  if (hello.protocol_version() != kPeerProtocolVersion) {
    return Lose(absl::FailedPreconditionError(
        absl::StrCat("node ", hello.node_id(), " speaks peer protocol ", hello.protocol_version(),
                     " and node ", context_.topology.local().node_id, " speaks ",
                     kPeerProtocolVersion, "; upgrade the older npulinkd")));
  }
  if (origin_ == Origin::kAccepted) {
    const auto address = config::HostPort::Parse(hello.address());
    if (address.ok()) address_ = address->ToString();
    SendHello();
  }
  state_ = State::kOpeningLane;
  node_id_ = hello.node_id();
  boot_ = hello.boot();
  const config::Node* node = context_.topology.FindPeer(node_id_, address_);
  if (node != nullptr && context_.topology.PrefersRoce(*node)) {
    fallback_ = std::string(context_.fabric.Check("roce").message());
    Log(Level::kWarning, "node ", node_id_, " is routed over RoCE but gets TCP: ", fallback_);
  }
  path_->Open(std::move(make_lane_), origin_ == Origin::kDialled,
              {.described = OnControl(&Peer::OfferLane),
               .up = OnControl(&Peer::OnLaneUp),
               .down = OnControl(&Peer::Lose)});
  context_.observer.OnPeerMet(*this);
}

void Peer::OfferLane(std::string description) {
  v1::PeerMessage message;
  message.mutable_lane_offer()->set_transport(transport_);
  message.mutable_lane_offer()->set_description(std::move(description));
  wire_->Send(std::move(message));
}

void Peer::OnLaneUp() {
  state_ = State::kReady;
  patience_ = {};
  if (!is_self()) Log(Level::kInfo, "met node ", node_id_, " at ", address_, " over ", transport_);
  for (v1::PeerMessage& message : std::exchange(held_back_, {})) wire_->Send(std::move(message));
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
  const absl::Status loss = absl::UnavailableError(
      absl::StrCat(before == State::kReady ? "lost the daemon" : "cannot reach the daemon",
                   address_.empty() ? "" : " at ", address_, ": ", reason.message()));
  if (!is_self()) Log(Level::kWarning, loss.message());
  std::exchange(wire_, nullptr)->Close(reason);
  path_->Close(loss);
  patience_ = {};
  held_back_ = {};
  context_.observer.OnPeerLost(*this, loss);
}

absl::StatusOr<config::Route> Peer::RouteTo(int local_device, int remote_device) const {
  const Topology& topology = context_.topology;
  const config::Node* node = is_self() ? &topology.local() : topology.FindPeer(node_id_, address_);
  if (node == nullptr) return config::Route::kTcp;
  return topology.RouteTo(local_device, {*node, remote_device});
}

}  // namespace npulink::daemon
