// The way to one peer's transfer engine, from any thread and over all the lanes that it may have.

#ifndef NPULINK_DAEMON_TRANSFER_DATA_PATH_H_
#define NPULINK_DAEMON_TRANSFER_DATA_PATH_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/container/btree_map.h"
#include "daemon/transfer/transfer_engine.h"
#include "proto/base/mutex.h"

namespace npulink::daemon {

// The work happens on the path's loop, in the order of the calls.
class DataPath : public std::enable_shared_from_this<DataPath> {
 public:
  using MakeLane = TransferEngine::MakeLane;

  explicit DataPath(driver::Executor& loop) : loop_(loop) {}
  driver::Executor& loop() const { return loop_; }

  // Opening it again replaces the lane. A path that was opened must be closed, and its transfers
  // then fail with `reason`.
  void Open(MakeLane make_lane, bool dials, LaneStats stats, TransferEngine::Events events);
  void Connect(std::string remote_description);
  void Close(absl::Status reason);

  // These say whether the peer may start transfers on a channel, and take effect at once.
  void Admit(std::shared_ptr<ChannelAccess> access);
  void Expel(uint64_t channel);

  // TransferEngine describes these.
  void Start(TransferRequest request);
  void Finish(std::weak_ptr<TransferEnd> end, absl::Status result);
  void Sweep(uint32_t session, std::optional<uint64_t> channel = std::nullopt);
  void AwaitTransfers(const ChannelAccess& access, driver::Clock::time_point deadline, Fence fence);

 private:
  template <typename Function>
  void OnLoop(Function function);
  // The function is dropped if there is no engine.
  template <typename Function>
  void OnEngine(Function function);
  void DropEngine();
  std::shared_ptr<ChannelAccess> FindChannel(uint64_t channel);

  driver::Executor& loop_;
  base::Mutex mutex_;
  absl::btree_map<uint64_t, std::shared_ptr<ChannelAccess>> channels_ ABSL_GUARDED_BY(mutex_);

  // These belong to the loop. While there is no engine, `absence_` says why.
  std::shared_ptr<TransferEngine> engine_;
  absl::Status absence_ = absl::UnavailableError("the lane to the peer is not open yet");
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TRANSFER_DATA_PATH_H_
