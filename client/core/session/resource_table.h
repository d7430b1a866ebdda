// The record of what a session owns (memory, endpoints and registrations), and the calls that keep
// the daemon's copy in step with it. The record holds all that it takes to make each object again.
//
// An object is removed in two steps. It is retired at once; what it holds is reclaimed only when
// the daemon has confirmed its release or has ended. One whose creation failed goes the same way,
// since a daemon that did not answer may have made it. Any thread may call it.

#ifndef NPULINK_CLIENT_CORE_SESSION_RESOURCE_TABLE_H_
#define NPULINK_CLIENT_CORE_SESSION_RESOURCE_TABLE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/core/base/waiting.h"
#include "client/core/memory/export_table.h"
#include "client/core/memory/heap.h"
#include "client/core/memory/region_table.h"
#include "client/core/ring/staging_server.h"
#include "client/core/session/replay.h"
#include "client/core/session/session_connection.h"
#include "npulink/endpoint.h"
#include "proto/base/mutex.h"

namespace npulink::internal {

absl::Status EndpointClosed();

class ResourceTable {
 public:
  // `on_unanswered` says that Settle is to be called until it succeeds. `on_closed` gets each
  // endpoint that no daemon has any more.
  ResourceTable(const SessionConnection& connection, RegionTable& regions, StagingServer& staging,
                std::function<void()> on_unanswered, std::function<void(uint32_t)> on_closed);

  absl::StatusOr<void*> Allocate(int device, size_t bytes);
  absl::Status Free(void* address);
  absl::StatusOr<uint64_t> AllocationOf(Range range);
  std::optional<int> DeviceHolding(uint64_t address);
  // Before the session ends, since the daemon must close its import of device memory first.
  void FreeOpaque();

  absl::StatusOr<uint32_t> OpenEndpoint(const EndpointOptions& options);
  absl::Status RenameEndpoint(uint32_t endpoint, const std::string& name);
  // A repeat waits as the first call does.
  absl::Status CloseEndpoint(uint32_t endpoint);
  // An endpoint whose name was taken while the daemon restarted gets that error from here, once.
  void NoteLostNames(const LostNames& lost);
  absl::Status TakeLostName(uint32_t endpoint);

  // Needs only the ranges of the regions. Returns the key's id, which for a region is chosen here.
  absl::StatusOr<uint64_t> Register(Registration registration);
  absl::Status Unregister(const Registration::Key& key);

  // Releases and reclaims all that is retired. If the daemon does not answer, the result is
  // kDataLoss and the memory is marked unfenced.
  absl::Status Settle(Deadline deadline);

  // Gives the function these objects' part of the record. None is added or reclaimed meanwhile.
  absl::Status WhileUnchanged(absl::FunctionRef<absl::Status(SessionRecord)> function);

 private:
  // The right to change the daemon's copy. Changes go one at a time, so that none overtakes another
  // that it depends on.
  using Turn = std::unique_lock<std::timed_mutex>;

  struct Retired {
    std::vector<Heap::Retired> allocations;
    std::vector<Registration> registrations;
    std::vector<uint32_t> endpoints;
    // Each comes with the last registration in it.
    std::vector<ExportTable::Segment> exports;

    size_t size() const { return allocations.size() + registrations.size() + endpoints.size(); }
  };

  // This also settles, so that no late release hits a new object of the same name.
  absl::StatusOr<Turn> TakeTurn(Deadline deadline);
  // The same, after waiting for a daemon that is away.
  absl::StatusOr<Turn> AwaitTurn(Deadline deadline);
  // Settle, as one step of what may be a long clean-up.
  absl::Status CleanUp();
  absl::Status ReleaseRetired(Deadline deadline);
  absl::Status Release(const Retired& retired, Deadline deadline) const;
  // Removes what a failed call may have left in the daemon.
  void RollBack(Turn turn, Deadline deadline);

  absl::Status RetireAllocation(uint64_t address);
  void RetireEndpoint(uint32_t endpoint);
  // For each region, this says what to export if it is the application's own device memory.
  using Foreign = std::vector<std::optional<driver::DeviceRange>>;
  absl::StatusOr<Foreign> FindForeign(const Registration& registration);
  absl::Status PreparePages(const Registration& registration, const Foreign& foreign);

  // These need the lock.
  void Retire(std::vector<Registration> registrations) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Locate(Registration& registration) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Export(const Foreign& foreign, Registration& registration,
                      std::vector<ExportTable::Segment>& added)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const SessionConnection& connection_;
  RegionTable& regions_;
  StagingServer& staging_;
  const std::function<void()> on_unanswered_;
  const std::function<void(uint32_t)> on_closed_;

  std::timed_mutex turn_;
  // This is taken after the turn and before the region table's lock; never held over a
  // call to the daemon.
  base::Mutex mutex_;
  Heap heap_ ABSL_GUARDED_BY(mutex_){connection_.exporter()};
  ExportTable exports_ ABSL_GUARDED_BY(mutex_){connection_.exporter(), heap_};
  uint32_t newest_endpoint_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<uint32_t, EndpointOptions> endpoints_ ABSL_GUARDED_BY(mutex_);
  // Anyone appends; only the holder of the turn removes.
  Retired retired_ ABSL_GUARDED_BY(mutex_);
  // The memory of those that are not yet marked as unfenced.
  std::vector<Range> unmarked_ ABSL_GUARDED_BY(mutex_);
  LostNames lost_names_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_SESSION_RESOURCE_TABLE_H_
