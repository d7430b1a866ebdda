#include "daemon/transfer/path.h"

#include <utility>

namespace npulink::daemon {

template <typename Function>
void Path::OnLoop(Function function) {
  loop_.Post([self = shared_from_this(), function = std::move(function)]() mutable { function(); });
}

void Path::Open(MakeLane make_lane, bool dials, Meter meter, Events events) {
  OnLoop([this, make_lane = std::move(make_lane), dials, meter = std::move(meter),
          events = std::move(events)]() mutable {
    DropLane();
    events_ = std::move(events);
    auto lane = make_lane(*this);
    if (!lane.ok()) return events_.down(lane.status());
    lane_ = *std::move(lane);
    mover_ = std::make_shared<Mover>(
        loop_, *lane_, dials, [this](uint64_t channel) { return FindConduit(channel); },
        std::move(meter));
    events_.described(lane_->Describe());
  });
}

void Path::Connect(std::string remote_description) {
  OnLoop([this, description = std::move(remote_description)] {
    if (lane_ != nullptr) lane_->Connect(description);
  });
}

void Path::Close(absl::Status reason) {
  OnLoop([this, reason = std::move(reason)] {
    absence_ = reason;
    DropLane();
  });
}

void Path::DropLane() {
  if (mover_ != nullptr) mover_->Abort(absence_);
  mover_.reset();
  lane_.reset();
  events_ = {};
}

void Path::Admit(std::shared_ptr<Conduit> conduit) {
  const std::lock_guard lock(mutex_);
  const uint64_t channel = conduit->channel;
  conduits_[channel] = std::move(conduit);
}

void Path::Expel(uint64_t channel) {
  const std::lock_guard lock(mutex_);
  conduits_.erase(channel);
}

std::shared_ptr<Conduit> Path::FindConduit(uint64_t channel) {
  const std::lock_guard lock(mutex_);
  const auto found = conduits_.find(channel);
  return found == conduits_.end() ? nullptr : found->second;
}

void Path::Start(TransferRequest request) {
  OnLoop([this, request = std::move(request)]() mutable {
    if (mover_ == nullptr) return request.side->End(absence_);
    mover_->Start(std::move(request));
  });
}

void Path::Sweep() {
  if (sweep_posted_.exchange(true)) return;
  OnLoop([this] {
    sweep_posted_ = false;
    if (mover_ != nullptr) mover_->Sweep();
  });
}

void Path::Drain(uint64_t channel, driver::Clock::time_point deadline, Fence fence) {
  OnLoop([this, channel, deadline, fence = std::move(fence)] {
    if (mover_ != nullptr) mover_->Drain(channel, deadline, fence);
  });
}

void Path::OnUp() { events_.up(); }
void Path::OnDescription(absl::string_view description) {
  events_.described(std::string(description));
}
void Path::OnDown(const absl::Status& reason) { events_.down(reason); }
void Path::OnMessage(absl::string_view message) { mover_->OnMessage(message); }
void Path::OnRead(const driver::Chunk& chunk) { mover_->OnRead(chunk); }

void Path::OnArrived(const driver::Chunk& chunk, driver::Window destination,
                     const absl::Status& result) {
  mover_->OnArrived(chunk, std::move(destination), result);
}

}  // namespace npulink::daemon
