// The data plane between this daemon and one peer: a lane, and the transfers on it.

#ifndef NPULINK_DAEMON_TRANSFER_PATH_H_
#define NPULINK_DAEMON_TRANSFER_PATH_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include "absl/container/btree_map.h"
#include "daemon/transfer/mover.h"

namespace npulink::daemon {

// Every method may be called from any thread. The work happens on the path's loop, in order.
class Path : public std::enable_shared_from_this<Path>, private driver::Lane::Listener {
 public:
  // Called on the path's loop.
  using MakeLane =
      absl::AnyInvocable<absl::StatusOr<std::unique_ptr<driver::Lane>>(driver::Lane::Listener&)>;
  struct Events {
    // For the other end's Connect.
    absl::AnyInvocable<void(std::string)> described;
    absl::AnyInvocable<void()> up;
    absl::AnyInvocable<void(absl::Status)> down;
  };

  explicit Path(driver::Executor& loop) : loop_(loop) {}

  driver::Executor& loop() const { return loop_; }

  // Opening it again replaces the lane. A path that was opened must be closed, and its transfers
  // then fail with `reason`.
  void Open(MakeLane make_lane, bool dials, Meter meter, Events events);
  void Connect(std::string remote_description);
  void Close(absl::Status reason);

  // Whether the peer may start transfers on a channel. Both take effect at once.
  void Admit(std::shared_ptr<Conduit> conduit);
  void Expel(uint64_t channel);

  // See Mover.
  void Start(TransferRequest request);
  void Sweep();
  void Drain(uint64_t channel, driver::Clock::time_point deadline, Fence fence);

 private:
  void OnUp() override;
  void OnDescription(absl::string_view description) override;
  void OnDown(const absl::Status& reason) override;
  void OnMessage(absl::string_view message) override;
  void OnRead(const driver::Chunk& chunk) override;
  void OnArrived(const driver::Chunk& chunk, driver::Window destination,
                 const absl::Status& result) override;

  template <typename Function>
  void OnLoop(Function function);
  void DropLane();
  std::shared_ptr<Conduit> FindConduit(uint64_t channel);

  driver::Executor& loop_;
  std::atomic<bool> sweep_posted_ = false;

  std::mutex mutex_;
  absl::btree_map<uint64_t, std::shared_ptr<Conduit>> conduits_;  // Guarded by mutex_.

  // The rest belongs to the loop. While there is no mover, `absence_` says why.
  Events events_;
  std::unique_ptr<driver::Lane> lane_;
  std::shared_ptr<Mover> mover_;
  absl::Status absence_ = absl::UnavailableError("the lane to the peer is not open yet");
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TRANSFER_PATH_H_
