// A channel, and its session, as transfers see them. They never visit the control loop.

#ifndef NPULINK_DAEMON_TRANSFER_CONDUIT_H_
#define NPULINK_DAEMON_TRANSFER_CONDUIT_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "daemon/memory/address_space.h"
#include "daemon/memory/fence.h"

namespace npulink::daemon {

class Path;
class Staging;

struct ClientMemory {
  // The session's id. Sessions take fair turns.
  uint32_t owner = 0;
  AddressSpace space;
  std::shared_ptr<Staging> staging;
};

// One end of a channel, until it stops being usable. Every transfer on it holds it.
struct Conduit : Revocable {
  // While unlinks are waiting, this end starts nothing new.
  std::atomic<uint16_t> unlinks = 0;
  uint32_t endpoint = 0;
  uint64_t channel = 0;
  // Set before this end can start a transfer.
  uint64_t remote_channel = 0;
  std::shared_ptr<Path> path;
  std::shared_ptr<ClientMemory> memory;
  std::atomic<uint64_t> bytes_received = 0;
  std::atomic<uint64_t> bytes_sent = 0;
};

// A session's channels by the names that its tasks use, with the reason for each that is unusable.
// Thread-safe.
class ConduitTable {
 public:
  using Entry = absl::StatusOr<std::shared_ptr<Conduit>>;

  void Set(uint32_t endpoint, uint64_t number, const Entry& entry);
  void Erase(uint32_t endpoint, uint64_t number);
  Entry Find(uint32_t endpoint, uint64_t number) const;

 private:
  mutable std::mutex mutex_;
  // Guarded by mutex_.
  absl::flat_hash_map<std::pair<uint32_t, uint64_t>,
                      std::pair<std::shared_ptr<Conduit>, absl::Status>>
      entries_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TRANSFER_CONDUIT_H_
