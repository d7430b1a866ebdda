// A channel, as its transfers see it. They never visit the control loop.

#ifndef NPULINK_DAEMON_TRANSFER_CHANNEL_ACCESS_H_
#define NPULINK_DAEMON_TRANSFER_CHANNEL_ACCESS_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/status/statusor.h"
#include "daemon/memory/address_space.h"
#include "daemon/memory/fence.h"
#include "daemon/transfer/session_resources.h"
#include "proto/base/mutex.h"

namespace npulink::daemon {

class DataPath;

// This is what a keyed channel was opened with. Channels of one call share it.
struct ChannelTerms {
  bool operator==(const ChannelTerms&) const = default;

  uint32_t signals = 0;
  bool holds_cluster_id = false;
  // Sorted ids of all the regions that its transfers may touch.
  std::optional<std::vector<uint64_t>> regions;
};

// This is one end of a channel, until it stops being usable. Every transfer on it holds it.
struct ChannelAccess : Revocable {
  Scope ScopeFor(const char* whose, uint64_t newest_region = UINT64_MAX) const {
    const bool restricted = terms != nullptr && terms->regions.has_value();
    return {endpoint, newest_region, whose, restricted ? &*terms->regions : nullptr};
  }

  // While unlinks are waiting, this end starts nothing new.
  std::atomic<uint16_t> unlinks = 0;
  // The credit that the other end has spent on reads which the lane has not sent yet.
  std::atomic<uint32_t> open_reads = 0;
  // This many TransferEnds hold it.
  std::atomic<uint32_t> transfer_ends = 0;
  uint32_t endpoint = 0;
  uint64_t channel = 0;
  // Set before this end can start a transfer.
  uint64_t remote_channel = 0;
  // Both are empty for a link.
  uint64_t handle = 0;
  std::shared_ptr<const ChannelTerms> terms;
  std::shared_ptr<DataPath> path;
  std::shared_ptr<SessionResources> session;
  std::atomic<uint64_t> bytes_received = 0;
  std::atomic<uint64_t> bytes_sent = 0;
};

// An endpoint, and the cluster id of the other end of one of its links.
using LinkKey = std::pair<uint32_t, uint64_t>;

// A session's usable channels by handle, and for the others the reason. Any thread may call it.
class ChannelAccessTable {
 public:
  void Set(uint64_t handle, std::shared_ptr<ChannelAccess> access);
  void Refuse(uint64_t handle, absl::Status reason);
  void Erase(uint64_t handle);
  // The target is a handle, or else the cluster id of one of the endpoint's links.
  absl::StatusOr<std::shared_ptr<ChannelAccess>> Find(uint32_t endpoint, bool by_handle,
                                                      uint64_t target) const;

  // This says which link a cluster id stands for at present, in whatever state.
  void File(LinkKey link, uint64_t handle);
  void Unfile(LinkKey link);
  absl::StatusOr<uint64_t> HandleOf(LinkKey link) const;

 private:
  mutable base::Mutex mutex_;
  // A hash table would take twice the memory, and stall to grow.
  absl::btree_map<uint64_t, std::shared_ptr<ChannelAccess>> accesses_ ABSL_GUARDED_BY(mutex_);
  absl::btree_map<uint64_t, absl::Status> refusals_ ABSL_GUARDED_BY(mutex_);
  absl::btree_map<LinkKey, uint64_t> links_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TRANSFER_CHANNEL_ACCESS_H_
