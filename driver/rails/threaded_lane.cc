#include "driver/rails/threaded_lane.h"

#include <string>
#include <utility>

namespace npulink::driver {
namespace {

// This listens to the real lane on its loop, and passes each event home.
class FarEnd final : public Lane::Listener, public std::enable_shared_from_this<FarEnd> {
 public:
  // These fields belong to the home loop. The listener is null once the lane is given up.
  struct Home {
    Lane::Listener* listener = nullptr;
    uint32_t max_chunk_bytes = 0;
    bool encrypted = false;
  };

  FarEnd(Executor& home_loop, Lane::Listener& listener) : home{&listener}, home_loop_(home_loop) {}

  void Open(const MakeLane& make_lane) {
    absl::StatusOr<std::unique_ptr<Lane>> made = make_lane(*this);
    if (!made.ok()) return OnDown(made.status());
    lane = *std::move(made);
    OnDescription(lane->Describe());
  }

  Home home;
  std::unique_ptr<Lane> lane;

 private:
  template <typename Event>
  void Tell(Event event) {
    home_loop_.Post([self = shared_from_this(), event = std::move(event)]() mutable {
      if (self->home.listener != nullptr) event(self->home);
    });
  }

  void OnUp() override {
    Tell([most = lane->max_chunk_bytes(), encrypted = lane->encrypted()](Home& at) {
      at.max_chunk_bytes = most;
      at.encrypted = encrypted;
      at.listener->OnUp();
    });
  }
  void OnDescription(absl::string_view description) override {
    Tell([text = std::string(description)](Home& at) { at.listener->OnDescription(text); });
  }
  void OnDown(const absl::Status& reason) override {
    Tell([reason](Home& at) { at.listener->OnDown(reason); });
  }
  void OnMessage(absl::string_view message) override {
    Tell([text = std::string(message)](Home& at) { at.listener->OnMessage(text); });
  }
  void OnRead(const Chunk& chunk) override {
    Tell([chunk](Home& at) { at.listener->OnRead(chunk); });
  }
  void OnArrived(const Chunk& chunk, Window destination, const absl::Status& result) override {
    Tell([chunk, window = std::move(destination), result](Home& at) mutable {
      at.listener->OnArrived(chunk, std::move(window), result);
    });
  }

  Executor& home_loop_;
};

class ThreadedLane final : public Lane {
 public:
  ThreadedLane(Executor& away, std::shared_ptr<FarEnd> far) : away_(away), far_(std::move(far)) {}
  ~ThreadedLane() override {
    far_->home.listener = nullptr;
    away_.Post([far = far_] { far->lane.reset(); });
  }

  std::string Describe() const override { return ""; }
  uint32_t max_chunk_bytes() const override { return far_->home.max_chunk_bytes; }
  bool encrypted() const override { return far_->home.encrypted; }

  void Connect(absl::string_view remote_description) override {
    Call([text = std::string(remote_description)](Lane& lane) { lane.Connect(text); });
  }
  void Send(absl::string_view message) override {
    Call([text = std::string(message)](Lane& lane) { lane.Send(text); });
  }
  void Read(const Chunk& chunk, Window destination) override {
    Call([chunk, window = std::move(destination)](Lane& lane) mutable {
      lane.Read(chunk, std::move(window));
    });
  }
  void Serve(const Chunk& chunk, Window source) override {
    Call([chunk, window = std::move(source)](Lane& lane) mutable {
      lane.Serve(chunk, std::move(window));
    });
  }
  void CancelReads(uint64_t transfer) override {
    Call([transfer](Lane& lane) { lane.CancelReads(transfer); });
  }
  void CancelServes(uint64_t transfer) override {
    Call([transfer](Lane& lane) { lane.CancelServes(transfer); });
  }

 private:
  template <typename Function>
  void Call(Function function) {
    away_.Post([far = far_, function = std::move(function)]() mutable {
      if (far->lane != nullptr) function(*far->lane);
    });
  }

  Executor& away_;
  const std::shared_ptr<FarEnd> far_;
};

}  // namespace

std::unique_ptr<Lane> NewThreadedLane(Executor& home, Lane::Listener& listener, Executor& away,
                                      MakeLane make_lane) {
  auto far = std::make_shared<FarEnd>(home, listener);
  away.Post([far, make_lane = std::move(make_lane)] { far->Open(make_lane); });
  return std::make_unique<ThreadedLane>(away, std::move(far));
}

}  // namespace npulink::driver
