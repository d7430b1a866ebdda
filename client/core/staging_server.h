// Copies between private memory, which the daemon cannot reach, and the ring's staging slots.

#ifndef NPULINK_CLIENT_CORE_STAGING_SERVER_H_
#define NPULINK_CLIENT_CORE_STAGING_SERVER_H_

#include <atomic>
#include <cstdint>
#include <mutex>
#include <thread>

#include "absl/status/status.h"
#include "client/core/region_table.h"
#include "client/core/shared_ring.h"
#include "client/core/task_ring.h"

namespace npulink::internal {

class StagingServer {
 public:
  StagingServer(const SharedRing& ring, RegionTable& regions, TaskRing& tasks);
  StagingServer(const StagingServer&) = delete;
  StagingServer& operator=(const StagingServer&) = delete;
  ~StagingServer() { Stop(); }

  // Starts its thread, unless that is running or was stopped.
  absl::Status Start();
  // When this returns, it never touches memory again.
  void Stop();

 private:
  void Run();
  bool Serve(uint32_t slot);

  const SharedRing& ring_;
  RegionTable& regions_;
  TaskRing& tasks_;

  std::atomic<bool> stopped_{false};
  std::mutex thread_mutex_;
  std::thread thread_;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_STAGING_SERVER_H_
