// A channel, and its session, as transfers see them. They never visit the control loop.

#ifndef NPULINK_DAEMON_TRANSFER_CONDUIT_H_
#define NPULINK_DAEMON_TRANSFER_CONDUIT_H_

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/status/statusor.h"
#include "daemon/memory/address_space.h"
#include "daemon/memory/fence.h"
#include "daemon/transfer/gate.h"
#include "driver/device.h"
#include "driver/worker_pool.h"

namespace npulink::daemon {

class Desk;
class Path;
class Staging;

// Signals that were raised before anyone waited. They outlast the other end, which may well signal
// and then go. Thread-safe.
class RaisedSignals {
 public:
  void Raise(uint64_t handle, uint32_t index);
  bool Take(uint64_t handle, uint32_t index);
  void Forget(uint64_t handle);

 private:
  std::mutex mutex_;
  std::map<std::pair<uint64_t, uint32_t>, uint64_t> counts_;  // Guarded by mutex_.
};

struct ClientMemory {
  absl::Status AdmitWork() const { return gate != nullptr ? gate->AdmitWork() : absl::OkStatus(); }

  // The session's id. Sessions take fair turns.
  uint32_t owner = 0;
  uid_t user = 0;
  // 0 if its pid is not known here. A process may have several sessions.
  pid_t process = 0;
  driver::Device* device = nullptr;
  // What `device` points to, if the back end gives each session a view of its own.
  std::shared_ptr<driver::Device> isolated;
  driver::WorkerPool* workers = nullptr;
  // The one whose lane copies through the device back end.
  const Path* local_path = nullptr;
  AddressSpace space;
  std::shared_ptr<Staging> staging;
  std::shared_ptr<Desk> desk;
  RaisedSignals signals;
  // Null for the daemon's own memory, which draining does not concern.
  Gate* gate = nullptr;
  // Its claims on other nodes that have not ended, one for each rank that they ask.
  std::atomic<uint32_t> own_claims = 0;
  // Held to read some of the memory and write it back.
  std::mutex update_mutex;
};

// What a keyed channel was opened with. Channels of one call share it.
struct Terms {
  bool operator==(const Terms&) const = default;

  uint32_t signals = 0;
  bool holds_cluster_id = false;
  // Sorted ids of all the regions that its transfers may touch.
  std::optional<std::vector<uint64_t>> regions;
};

// One end of a channel, until it stops being usable. Every transfer on it holds it.
struct Conduit : Revocable {
  Scope ScopeFor(const char* whose, uint64_t newest_region = UINT64_MAX) const {
    const bool restricted = terms != nullptr && terms->regions.has_value();
    return {endpoint, newest_region, whose, restricted ? &*terms->regions : nullptr};
  }

  // While unlinks are waiting, this end starts nothing new.
  std::atomic<uint16_t> unlinks = 0;
  // The credit that the other end has spent on reads which the lane has not sent yet.
  std::atomic<uint32_t> open_reads = 0;
  uint32_t endpoint = 0;
  uint64_t channel = 0;
  // Set before this end can start a transfer.
  uint64_t remote_channel = 0;
  // Both are empty for a link.
  uint64_t handle = 0;
  std::shared_ptr<const Terms> terms;
  std::shared_ptr<Path> path;
  std::shared_ptr<ClientMemory> memory;
  std::atomic<uint64_t> bytes_received = 0;
  std::atomic<uint64_t> bytes_sent = 0;
};

// An endpoint, and the cluster id of the other end of one of its links.
using LinkKey = std::pair<uint32_t, uint64_t>;

// A session's usable channels by handle, and for the others the reason. Thread-safe.
class ConduitTable {
 public:
  void Set(uint64_t handle, std::shared_ptr<Conduit> conduit);
  void Refuse(uint64_t handle, absl::Status reason);
  void Erase(uint64_t handle);
  absl::StatusOr<std::shared_ptr<Conduit>> Find(uint64_t handle) const;

  // Which link a cluster id stands for at present, in whatever state.
  void File(LinkKey link, uint64_t handle);
  void Unfile(LinkKey link);
  absl::StatusOr<uint64_t> HandleOf(LinkKey link) const;

 private:
  mutable std::mutex mutex_;  // Guards the rest.
  // A hash table would take twice the memory, and stall to grow.
  absl::btree_map<uint64_t, std::shared_ptr<Conduit>> conduits_;
  absl::btree_map<uint64_t, absl::Status> refusals_;
  absl::btree_map<LinkKey, uint64_t> links_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TRANSFER_CONDUIT_H_
