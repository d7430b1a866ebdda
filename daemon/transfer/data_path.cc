#include "daemon/transfer/data_path.h"

#include <utility>

namespace npulink::daemon {

template <typename Function>
void DataPath::OnLoop(Function function) {
  loop_.Post([self = shared_from_this(), function = std::move(function)]() mutable { function(); });
}

template <typename Function>
void DataPath::OnEngine(Function function) {
  OnLoop([this, function = std::move(function)] {
    if (engine_ != nullptr) function(*engine_);
  });
}

void DataPath::Open(MakeLane make_lane, bool dials, LaneStats stats,
                    TransferEngine::Events events) {
  OnLoop([this, make_lane = std::move(make_lane), dials, stats = std::move(stats),
          events = std::move(events)]() mutable {
    DropEngine();
    auto engine = std::make_shared<TransferEngine>(
        loop_, dials, [this](uint64_t channel) { return FindChannel(channel); }, std::move(stats),
        std::move(events));
    if (engine->Open(std::move(make_lane)).ok()) engine_ = std::move(engine);
  });
}

void DataPath::Connect(std::string remote_description) {
  OnEngine(
      [text = std::move(remote_description)](TransferEngine& engine) { engine.Connect(text); });
}

void DataPath::Close(absl::Status reason) {
  OnLoop([this, reason = std::move(reason)] {
    absence_ = reason;
    DropEngine();
  });
}

void DataPath::DropEngine() {
  if (engine_ != nullptr) engine_->Abort(absence_);
  engine_.reset();
}

void DataPath::Admit(std::shared_ptr<ChannelAccess> access) {
  const base::Lock lock(mutex_);
  const uint64_t channel = access->channel;
  channels_[channel] = std::move(access);
}

void DataPath::Expel(uint64_t channel) {
  const base::Lock lock(mutex_);
  channels_.erase(channel);
}

std::shared_ptr<ChannelAccess> DataPath::FindChannel(uint64_t channel) {
  const base::Lock lock(mutex_);
  const auto found = channels_.find(channel);
  return found == channels_.end() ? nullptr : found->second;
}

void DataPath::Start(TransferRequest request) {
  OnLoop([this, request = std::move(request)]() mutable {
    if (engine_ == nullptr) return request.end->End(absence_);
    engine_->Start(std::move(request));
  });
}

void DataPath::Finish(std::weak_ptr<TransferEnd> end, absl::Status result) {
  OnEngine([weak = std::move(end), result = std::move(result)](TransferEngine& engine) {
    if (const std::shared_ptr<TransferEnd> held = weak.lock()) engine.Finish(*held, result);
  });
}

void DataPath::Sweep(uint32_t session, std::optional<uint64_t> channel) {
  OnEngine([session, channel](TransferEngine& engine) { engine.Sweep(session, channel); });
}

void DataPath::AwaitTransfers(const ChannelAccess& access, driver::Clock::time_point deadline,
                              Fence fence) {
  OnEngine([session = access.session->id, channel = access.channel, deadline,
            fence = std::move(fence)](TransferEngine& engine) {
    engine.AwaitTransfers(session, channel, deadline, fence);
  });
}

}  // namespace npulink::daemon
