// Copies between private memory, which the daemon cannot reach, and the ring's staging slots.
//
// The kernel does the copying, through the ring's descriptor. The application may have unmapped or
// protected memory that is still registered, and a peer's transfer must then fail, not crash it.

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
  ~StagingServer() { Suspend(); }

  // Has its thread run from now on, whenever it is not suspended.
  absl::Status Start();
  // When this returns, it touches no memory. The orders that were left are never served.
  void Suspend();
  // For a daemon that has attached the session, and given no order yet.
  absl::Status Resume();

 private:
  // Needs the lock.
  absl::Status StartIfDue();
  void Run(uint32_t served);
  ipc::OrderState Serve(uint32_t slot);

  const SharedRing& ring_;
  RegionTable& regions_;
  TaskRing& tasks_;

  std::atomic<bool> suspended_{false};
  std::mutex thread_mutex_;  // Guards the rest.
  bool needed_ = false;
  std::thread thread_;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_STAGING_SERVER_H_
