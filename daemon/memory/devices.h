// The node's devices, and how much of each is in use.

#ifndef NPULINK_DAEMON_MEMORY_DEVICES_H_
#define NPULINK_DAEMON_MEMORY_DEVICES_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "config/cluster.h"
#include "daemon/memory/region.h"
#include "driver/device.h"
#include "driver/memory_directory.h"
#include "driver/runtime/worker_pool.h"
#include "proto/base/mutex.h"

namespace npulink::daemon {

// Any thread may use the object. It must outlive the memory that it imports.
class Devices {
 public:
  static constexpr int kHostMemory = -1;

  struct Usage {
    int id = 0;
    int physical_id = 0;
    uint64_t total_bytes = 0;
    uint64_t used_bytes = 0;
    uint64_t free_bytes = 0;
  };

  Devices(driver::Device& back_end, const std::vector<config::Item>& items);

  // The result is what each device may hold; with none, all that the back end has. Nothing is taken
  // away.
  void Limit(std::optional<uint64_t> bytes);

  driver::Device& back_end() const { return back_end_; }
  // Gives a session its own view of the back end, or the back end itself if that has no views.
  std::shared_ptr<driver::Device> NewView() const;
  driver::MemoryDirectory& directory() { return directory_; }
  absl::Status Check(int device) const;
  std::vector<Usage> List() const;

  // Counts a client's memory against the device for as long as the result lives.
  absl::StatusOr<std::shared_ptr<driver::DeviceMemory>> Import(int device,
                                                               base::UniqueFd descriptor,
                                                               uint64_t size);
  // This does the same by IPC key. Dropping the result closes the import, and blocks as this does.
  absl::StatusOr<std::shared_ptr<driver::DeviceMemory>> ImportByKey(driver::DeviceContext& context,
                                                                    int device,
                                                                    const std::string& key,
                                                                    uint64_t size, uint32_t user);

  // Spares the region's first transfer its page faults. Works in the background.
  void Prefault(const std::shared_ptr<const Region>& region);
  // Finishes the background work. Later work is done by whoever asks for it.
  void Stop() { pager_.Stop(); }

 private:
  struct Account {
    int physical_id = kHostMemory;
    uint64_t total_bytes = 0;
    uint64_t used_bytes = 0;
  };

  uint64_t FreeBytes(const Account& account) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Charge(int device, uint64_t size);
  void Refund(int device, uint64_t size);

  driver::Device& back_end_;
  driver::MemoryDirectory directory_;
  mutable base::Mutex mutex_;
  // The accounts go by logical id, and include host memory. Only the bytes change, guarded by
  // mutex_.
  std::map<int, Account> accounts_;
  uint64_t used_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  // Changing the page tables of a gigabyte takes too long for a loop or a copy worker.
  driver::WorkerPool pager_{1, "pager"};
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_MEMORY_DEVICES_H_
