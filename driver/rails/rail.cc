#include "driver/rails/rail.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/ascii.h"

namespace npulink::driver {

RailReport::Health RailReport::health() const {
  const base::Lock lock(mutex_);
  return health_;
}

void RailReport::SetUp(bool encrypted) {
  const base::Lock lock(mutex_);
  health_.encrypted = encrypted;
  health_.up = true;
  health_.reason.clear();
  on_change_(health_);
}

void RailReport::SetDown(const absl::Status& reason) {
  const base::Lock lock(mutex_);
  // It may come from the peer, and goes into messages that must be UTF-8.
  health_.reason = std::string(reason.message());
  std::ranges::replace_if(health_.reason, std::not_fn(absl::ascii_isprint), '?');
  health_.encrypted = false;
  if (!std::exchange(health_.up, false)) return;
  ++health_.failures;
  on_change_(health_);
}

namespace rails {
namespace {

constexpr std::chrono::seconds kOpenTimeout{3};
constexpr Clock::duration kFirstPause = std::chrono::milliseconds(20);
constexpr Clock::duration kLongestPause = std::chrono::seconds(2);

}  // namespace

Rail::Rail(Executor& loop, Owner& owner, uint32_t index, bool dials, RailSpec spec)
    : loop_(loop),
      owner_(owner),
      index_(index),
      dials_(dials),
      spec_(std::move(spec)),
      pause_(kFirstPause) {
  if (dials_) timer_ = loop_.After({}, [this] { Open(1); });
}

void Rail::Open(uint32_t epoch) {
  epoch_ = epoch;
  state_ = State::kOpening;
  if (spec_.loop != nullptr) {
    lane_ = NewThreadedLane(loop_, *this, *spec_.loop, spec_.make_lane);
  } else {
    absl::StatusOr<std::unique_ptr<Lane>> lane = spec_.make_lane(*this);
    if (!lane.ok()) return Fail(lane.status());
    lane_ = *std::move(lane);
    OnDescription(lane_->Describe());
  }
  timer_ = loop_.After(kOpenTimeout,
                       [this] { Fail(absl::DeadlineExceededError("nothing gets through on it")); });
}

void Rail::OnOffer(const Offer& offer, absl::string_view description) {
  if (offer.open == 0) {
    if (offer.epoch == epoch_) Discard(absl::UnavailableError(description));
    return;
  }
  if (!dials_ && offer.epoch > epoch_) {
    Discard(absl::UnavailableError("the other end is opening it again"));
    Open(offer.epoch);
  }
  if (offer.epoch == epoch_ && state_ == State::kOpening) lane_->Connect(description);
}

void Rail::Fail(const absl::Status& reason) {
  owner_.SendOffer(Encode(Offer{index_, epoch_, 0}, reason.message()));
  Discard(reason);
}

void Rail::Discard(const absl::Status& reason) {
  if (std::exchange(state_, State::kDown) == State::kDown) return;
  lane_.reset();
  timer_ = dials_ ? loop_.After(pause_, [this] { Open(epoch_ + 1); }) : Timer();
  pause_ = std::min(2 * pause_, kLongestPause);
  spec_.report->SetDown(reason);
  owner_.OnRailDown(*this, reason);
  if (spec_.loop == nullptr) return owner_.OnRailFenced(*this, epoch_);
  // The other loop gets to this after it has destroyed the lane.
  spec_.loop->Post([this, &home = loop_, alive = std::weak_ptr(alive_), epoch = epoch_] {
    home.Post([this, alive, epoch] {
      if (!alive.expired()) owner_.OnRailFenced(*this, epoch);
    });
  });
}

void Rail::OnDescription(absl::string_view description) {
  owner_.SendOffer(Encode(Offer{index_, epoch_, 1}, description));
}

void Rail::OnUp() {
  state_ = State::kProbing;
  if (dials_) lane_->Send(Encode(Frame{Frame::Kind::kPing}));
}

void Rail::OnDown(const absl::Status& reason) { FailSoon(reason); }

void Rail::FailSoon(const absl::Status& reason) {
  timer_ = loop_.After({}, [this, reason] { Fail(reason); });
}

void Rail::OnMessage(absl::string_view message) {
  const std::optional<Frame> frame = Take<Frame>(message);
  if (!frame) return;
  heard_ = true;
  if (state_ == State::kProbing) {
    state_ = State::kUp;
    timer_ = {};
    pause_ = kFirstPause;
    spec_.report->SetUp(lane_->encrypted());
    owner_.OnRailUp(*this);
  }
  if (up()) owner_.OnRailFrame(*this, *frame, message);
}

void Rail::OnRead(const Chunk& chunk) {
  heard_ = true;
  if (up()) owner_.OnRailRead(*this, chunk);
}

void Rail::OnArrived(const Chunk& chunk, Window destination, const absl::Status& result) {
  heard_ = true;
  spec_.report->bytes_received += chunk.length;
  owner_.OnRailArrived(chunk, std::move(destination), result);
}

}  // namespace rails
}  // namespace npulink::driver
