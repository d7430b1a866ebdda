#include "daemon/peer/peer_table.h"

#include <algorithm>
#include <utility>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "daemon/peer/identity.h"
#include "daemon/process/log.h"
#include "proto/base/status_macros.h"

namespace npulink::daemon {
namespace {

// Channels within a node then follow the very protocol of those between nodes.
class EchoWire final : public ControlStream, public std::enable_shared_from_this<EchoWire> {
 public:
  explicit EchoWire(driver::Executor& control) : control_(control) {}

  void Start(Listener& listener) override { listener_ = &listener; }
  void Send(v1::PeerMessage message) override {
    control_.Post([self = shared_from_this(), message = std::move(message)] {
      if (self->listener_ != nullptr) self->listener_->OnMessage(message);
    });
  }
  void Close(const absl::Status& /*reason*/) override { listener_ = nullptr; }

 private:
  driver::Executor& control_;
  Listener* listener_ = nullptr;
};

constexpr size_t kRememberedLosses = 4096;

absl::Status Stopping() { return absl::UnavailableError("this daemon is stopping"); }

}  // namespace

PeerTable::PeerTable(driver::Executor& control, DataPlane& data_plane, const Topology& topology,
                     bool strict_roce, std::chrono::milliseconds silence_limit, DialPeer dial)
    : context_{control,     data_plane,   topology, *this, absl::Uniform<uint64_t>(absl::BitGen()),
               strict_roce, silence_limit},
      dial_(std::move(dial)),
      self_(Peer::Start(context_, std::make_shared<EchoWire>(control), Peer::Origin::kSelf, {})) {}

absl::StatusOr<std::shared_ptr<Peer>> PeerTable::Reach(const config::IpAddress& ip) {
  ASSIGN_OR_RETURN(const bool remote, context_.topology.IsRemote(ip));
  if (closed_) return Stopping();
  if (!remote) return self_;
  ASSIGN_OR_RETURN(const config::HostPort address, context_.topology.DaemonAt(ip));
  return ReachAt(address);
}

absl::StatusOr<std::shared_ptr<Peer>> PeerTable::ReachNode(int node_id) {
  if (closed_) return Stopping();
  if (node_id == context_.topology.local().node_id) return self_;
  const auto address = context_.topology.description().FindNode(node_id)->control();
  if (address) return ReachAt(*address);
  return absl::UnavailableError(absl::StrCat("node ", node_id, " has no known address"));
}

std::shared_ptr<Peer> PeerTable::ReachAgain(int node_id, const std::string& address) {
  const absl::StatusOr<config::HostPort> known = config::HostPort::Parse(address);
  if (closed_ || !known.ok()) return nullptr;
  if (context_.topology.FindPeer(node_id, address) != nullptr) return ReachAt(*known);
  // The address may be a client's word, so it gets no further than a request to link would.
  const std::shared_ptr<Peer> peer = Reach(known->ip).value_or(nullptr);
  return peer == self_ ? nullptr : peer;
}

std::shared_ptr<Peer> PeerTable::ReachAt(const config::HostPort& address) {
  const std::string wanted = address.ToString();
  for (const std::shared_ptr<Peer>& peer : others_) {
    if (peer->address() == wanted) return peer;
  }
  return others_.emplace_back(
      Peer::Start(context_, dial_(address), Peer::Origin::kDialled, address));
}

void PeerTable::Accept(std::shared_ptr<ControlStream> stream) {
  if (closed_) return stream->Close(Stopping());
  others_.push_back(Peer::Start(context_, std::move(stream), Peer::Origin::kAccepted, {}));
}

void PeerTable::LoseIfUnlisted(int node_id) {
  const Topology& topology = context_.topology;
  for (const std::shared_ptr<Peer>& peer : std::vector(others_)) {
    if (!peer->met() || peer->node_id() != node_id) continue;
    const auto address = config::HostPort::Parse(peer->address());
    const bool listed = address.ok() ? CheckNodeAt(topology, node_id, address->ip).ok()
                                     : topology.description().FindNode(node_id) != nullptr;
    if (!listed) peer->Lose(topology.Removed(node_id));
  }
}

void PeerTable::Close() {
  closed_ = true;
  while (!others_.empty()) others_.back()->Lose(Stopping());
  self_->Lose(Stopping());
}

void PeerTable::OnPeerMet(Peer& peer) {
  // A machine that lost power closed nothing.
  for (const std::shared_ptr<Peer>& old : std::vector(others_)) {
    if (old->ready() && !old->address().empty() && old->address() == peer.address() &&
        old->boot() != peer.boot()) {
      old->Lose(absl::UnavailableError("it has restarted"));
    }
  }
  for (Peer::Observer* observer : observers_) observer->OnPeerMet(peer);
}

void PeerTable::OnPeerMessage(Peer& peer, const v1::PeerMessage& message) {
  for (Peer::Observer* observer : observers_) observer->OnPeerMessage(peer, message);
}

std::vector<PeerTable::Loss> PeerTable::Losses() const {
  std::vector<Loss> current;
  for (const auto& [address, loss] : losses_) {
    if (context_.control.Now() - loss.latest < kLossLife &&
        context_.topology.description().FindNode(loss.node_id) != nullptr) {
      current.push_back(loss);
    }
  }
  return current;
}

int PeerTable::NodeIdOf(const Peer& peer) const {
  const auto address = config::HostPort::Parse(peer.address());
  if (peer.node_id() >= 0 || !address.ok()) return peer.node_id();
  // It was dialled, and never greeted.
  for (const int id : context_.topology.NodesAt(address->ip)) {
    if (context_.topology.FindPeer(id, peer.address()) != nullptr) return id;
  }
  return -1;
}

void PeerTable::NoteLoss(const Peer& peer, const absl::Status& reason) {
  const bool still_joined = std::ranges::any_of(others_, [&peer](const auto& other) {
    return other->ready() && other->address() == peer.address();
  });
  if (still_joined) return Log(Level::kWarning, reason.message());
  if (losses_.size() >= kRememberedLosses) losses_.clear();
  const driver::Clock::time_point now = context_.control.Now();
  Loss& loss = losses_[peer.address()];
  if (loss.reason.ok() || now - loss.latest >= kLossLife) {
    loss = {peer.address(), NodeIdOf(peer), now};
    for (const DataPlane::Rail& rail : peer.rails()) loss.rails.push_back(peer.NameOf(rail));
  }
  loss.latest = now;
  // The attempts of a long outage are not all logged.
  if (std::exchange(loss.reason, reason) != reason) Log(Level::kWarning, reason.message());
}

void PeerTable::OnPeerLost(Peer& peer, const absl::Status& reason) {
  if (!peer.is_self()) NoteLoss(peer, reason);
  std::erase_if(others_, [&peer](const auto& other) { return other.get() == &peer; });
  for (Peer::Observer* observer : observers_) observer->OnPeerLost(peer, reason);
}

}  // namespace npulink::daemon
