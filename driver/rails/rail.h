// One pair of addresses between two daemons, and the lanes that it has one after the other: each is
// opened, probed, used until it fails, and replaced.

#ifndef NPULINK_DRIVER_RAILS_RAIL_H_
#define NPULINK_DRIVER_RAILS_RAIL_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include "driver/rails/frames.h"
#include "driver/rails/threaded_lane.h"
#include "driver/transport.h"
#include "proto/base/mutex.h"

namespace npulink::driver {

// This says how a rail is doing, for any thread.
class RailReport {
 public:
  struct Health {
    bool up = false;
    // It is false while the rail is down.
    bool encrypted = false;
    // This says how often it has gone down after it was up.
    uint32_t failures = 0;
    // This says why it is not up.
    std::string reason;
  };

  // `on_change` runs on the rail's loop when it goes up or down.
  explicit RailReport(absl::AnyInvocable<void(const Health&)> on_change)
      : on_change_(std::move(on_change)) {}

  Health health() const;
  void SetUp(bool encrypted);
  void SetDown(const absl::Status& reason);

  std::atomic<uint64_t> bytes_received = 0;
  std::atomic<uint64_t> bytes_sent = 0;

 private:
  absl::AnyInvocable<void(const Health&)> on_change_;
  mutable base::Mutex mutex_;
  Health health_ ABSL_GUARDED_BY(mutex_){.reason = "nothing has come through on it yet"};
};

struct RailSpec {
  MakeLane make_lane;
  std::shared_ptr<RailReport> report;
  // Unless this is null, the rail's lanes are made and run there, and not on their owner's loop.
  Executor* loop = nullptr;
};

namespace rails {

class Rail final : private Lane::Listener {
 public:
  class Owner {
   public:
    virtual ~Owner() = default;
    virtual void SendOffer(std::string offer) = 0;
    virtual void OnRailUp(Rail& rail) = 0;
    virtual void OnRailDown(Rail& rail, const absl::Status& reason) = 0;
    // This follows OnRailDown, once the lane of that epoch has been destroyed and writes no more.
    virtual void OnRailFenced(Rail& rail, uint32_t epoch) = 0;
    virtual void OnRailFrame(Rail& rail, const Frame& frame, absl::string_view body) = 0;
    virtual void OnRailRead(Rail& rail, const Chunk& chunk) = 0;
    virtual void OnRailArrived(const Chunk& chunk, Window window, const absl::Status& result) = 0;
  };

  Rail(Executor& loop, Owner& owner, uint32_t index, bool dials, RailSpec spec);

  void OnOffer(const Offer& offer, absl::string_view description);
  // This must not be called from inside a call of its lane.
  void Fail(const absl::Status& reason);
  // The same from anywhere, but only after the present call.
  void FailSoon(const absl::Status& reason);

  bool up() const { return state_ == State::kUp; }
  // This may be called only while it is up.
  Lane& lane() const { return *lane_; }
  uint32_t index() const { return index_; }
  uint32_t epoch() const { return epoch_; }
  RailReport& report() const { return *spec_.report; }
  // This says whether anything has come since the last call.
  bool TakeHeard() { return std::exchange(heard_, false); }

 private:
  enum class State : uint8_t { kDown, kOpening, kProbing, kUp };

  void Open(uint32_t epoch);
  void Discard(const absl::Status& reason);

  void OnUp() override;
  void OnDescription(absl::string_view description) override;
  void OnDown(const absl::Status& reason) override;
  void OnMessage(absl::string_view message) override;
  void OnRead(const Chunk& chunk) override;
  void OnArrived(const Chunk& chunk, Window destination, const absl::Status& result) override;

  Executor& loop_;
  Owner& owner_;
  const uint32_t index_;
  const bool dials_;
  RailSpec spec_;
  State state_ = State::kDown;
  uint32_t epoch_ = 0;
  std::unique_ptr<Lane> lane_;
  // The timer is for the next attempt, the end of this one, or the disposal of a lane that is down.
  Timer timer_;
  Clock::duration pause_;
  bool heard_ = false;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace rails
}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_RAILS_RAIL_H_
