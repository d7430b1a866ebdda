// Copies between private memory, which the daemon cannot reach, and the ring's staging slots.
//
// The kernel does the copying, through the ring's descriptor. The application may have unmapped or
// protected memory that is still registered, and a peer's transfer must then fail, not crash it.

#ifndef NPULINK_CLIENT_CORE_RING_STAGING_SERVER_H_
#define NPULINK_CLIENT_CORE_RING_STAGING_SERVER_H_

#include <atomic>
#include <cstdint>
#include <thread>

#include "absl/status/status.h"
#include "client/core/memory/region_table.h"
#include "client/core/ring/shared_ring.h"
#include "client/core/ring/task_ring.h"
#include "proto/base/mutex.h"

namespace npulink::internal {

class StagingServer {
 public:
  StagingServer(const SharedRing& ring, RegionTable& regions, TaskRing& tasks);
  StagingServer(const StagingServer&) = delete;
  StagingServer& operator=(const StagingServer&) = delete;
  ~StagingServer() { Suspend(); }

  // Makes its thread run from now on, whenever it is not suspended.
  absl::Status Start();
  // When this returns, it touches no memory. The orders that were left are never served.
  void Suspend();
  // This is for a daemon that has attached the session, and given no order yet.
  absl::Status Resume();

 private:
  // Needs the lock.
  absl::Status StartIfDue() ABSL_EXCLUSIVE_LOCKS_REQUIRED(thread_mutex_);
  void Run(uint32_t served);
  ipc::OrderState Serve(uint32_t slot);

  const SharedRing& ring_;
  RegionTable& regions_;
  TaskRing& tasks_;

  std::atomic<bool> suspended_{false};
  base::Mutex thread_mutex_;
  bool needed_ ABSL_GUARDED_BY(thread_mutex_) = false;
  std::thread thread_ ABSL_GUARDED_BY(thread_mutex_);
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_RING_STAGING_SERVER_H_
