#include "daemon/security/rechecker.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace npulink::daemon {
namespace {

constexpr std::chrono::seconds kRecheckTimeout{5};
// Certificates go by the wall clock, which may be set while a timer runs.
constexpr absl::Duration kLongestWait = absl::Minutes(1);

}  // namespace

// The daemon that is called ends the call with OK if it has the connection.
class Rechecker::Call final : private ControlStream::Listener {
 public:
  // It may destroy the call.
  using Done = absl::AnyInvocable<void(absl::StatusOr<Proof>)>;

  Call(driver::Executor& control, std::shared_ptr<ControlStream> stream, v1::PeerMessage hello,
       Done done)
      : stream_(std::move(stream)),
        done_(std::move(done)),
        patience_(control.After(kRecheckTimeout, [this] {
          OnClosed(absl::DeadlineExceededError("it does not answer a new call"));
        })) {
    stream_->Start(*this);
    stream_->Send(std::move(hello));
  }
  ~Call() override { stream_->Close(absl::OkStatus()); }

 private:
  void OnMessage(const v1::PeerMessage& /*message*/) override {}
  void OnClosed(const absl::Status& reason) override {
    std::exchange(done_, nullptr)(reason.ok() ? absl::StatusOr<Proof>(stream_->proof()) : reason);
  }

  const std::shared_ptr<ControlStream> stream_;
  Done done_;
  driver::Timer patience_;
};

Rechecker::Rechecker(driver::Executor& control, Trust trust, const PeerTable& peers, DialPeer dial)
    : control_(control), trust_(trust), peers_(peers), dial_(std::move(dial)) {}

Rechecker::~Rechecker() = default;

void Rechecker::CheckAll() {
  for (auto& [peer, standing] : standings_) {
    standing.next_check = control_.After({}, [this, checked = peer] { Check(*checked); });
  }
}

bool Rechecker::HasConnection(const std::string& binding) const {
  return std::ranges::any_of(peers_.others(), [&](const std::shared_ptr<Peer>& peer) {
    return peer->proof().binding == binding;
  });
}

void Rechecker::Check(Peer& peer) {
  Standing& standing = standings_.at(&peer);
  if (standing.call != nullptr) return;
  const absl::Status lapse = trust_.tls->CheckStanding(standing.proof);
  if (lapse.ok()) {
    if (standing.proof.expiry == absl::InfiniteFuture()) return;
    // To OpenSSL, a certificate is good through the last second that it names.
    const absl::Duration wait = standing.proof.expiry + absl::Seconds(1) - absl::Now();
    standing.next_check = control_.After(absl::ToChronoMilliseconds(std::min(wait, kLongestWait)),
                                         [this, &peer] { Check(peer); });
    return;
  }
  const absl::StatusOr<config::HostPort> address = config::HostPort::Parse(peer.address());
  if (!address.ok()) return peer.Lose(lapse);

  v1::PeerMessage message = peer.NewHello();
  message.mutable_hello()->set_recheck(peer.proof().binding);
  standing.call = std::make_unique<Call>(
      control_, dial_(*address), std::move(message),
      [this, &peer, &standing, lapse](absl::StatusOr<Proof> proof) {
        if (!proof.ok()) {
          return peer.Lose(absl::UnauthenticatedError(absl::StrCat(
              lapse.message(), ", and a new call failed: ", proof.status().message())));
        }
        standing.proof = *std::move(proof);
        standing.call = nullptr;
        standing.next_check = control_.After(kRecheckTimeout, [this, &peer] { Check(peer); });
      });
}

void Rechecker::OnPeerMet(Peer& peer) {
  if (peer.is_self()) return;
  // The credentials may have changed since the handshake began.
  standings_[&peer] = {peer.proof(), control_.After({}, [this, &peer] { Check(peer); })};
}

void Rechecker::OnPeerLost(Peer& peer, const absl::Status& /*reason*/) { standings_.erase(&peer); }

}  // namespace npulink::daemon
