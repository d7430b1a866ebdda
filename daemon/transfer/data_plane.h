// What peers need of the data plane: paths, and lanes for them. ThreadedDataPlane makes it of
// threads and transports, and the simulation of neither.

#ifndef NPULINK_DAEMON_TRANSFER_DATA_PLANE_H_
#define NPULINK_DAEMON_TRANSFER_DATA_PLANE_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "daemon/transfer/data_path.h"
#include "driver/rails/rail.h"

namespace npulink::daemon {

// Created and used on the control loop.
class DataPlane {
 public:
  struct Rail {
    std::string local_ip;
    std::string remote_ip;
    std::shared_ptr<driver::RailReport> report;
  };

  virtual ~DataPlane() = default;

  // The I/O loops take turns.
  virtual driver::Executor& NextLoop() = 0;
  // Readies the transport for lanes at an address of this node, or says why it cannot be used.
  virtual absl::Status Prepare(const std::string& transport, const std::string& local_ip) = 0;

  std::shared_ptr<DataPath> AddPath();
  // For one of its paths, these make the lane to this daemon itself, and one to another.
  DataPath::MakeLane LocalLane(const DataPath& path);
  DataPath::MakeLane RemoteLane(const DataPath& path, const std::string& transport, bool dials,
                                std::vector<Rail> rails, driver::Clock::duration silence_limit);
  // Every path ends those of the session's transfers whose memory was revoked.
  void Sweep(uint32_t session);

  TransferStats& stats() { return stats_; }
  DrainState& drain_state() { return drain_state_; }

 protected:
  using NewLane = absl::StatusOr<std::unique_ptr<driver::Lane>>;

  // A transport, on one loop.
  struct LaneFactory {
    uint32_t max_chunk_bytes = 0;
    std::function<NewLane(driver::Lane::Listener&, const driver::LaneOptions&)> new_lane;
  };

  // The seed decides the ids of transfers.
  DataPlane(driver::Executor& control, uint64_t seed) : stats_(control, seed) {}

  // Gives the loop for that rail of a path on `home`, or null if it is to share the path's own.
  virtual driver::Executor* LoopOfRail(driver::Executor& home, size_t rail) = 0;
  virtual absl::StatusOr<LaneFactory> FactoryOf(const std::string& transport,
                                                driver::Executor& loop) = 0;

 private:
  TransferStats stats_;
  DrainState drain_state_;
  std::vector<std::weak_ptr<DataPath>> paths_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TRANSFER_DATA_PLANE_H_
