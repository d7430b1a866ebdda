// The communication groups of the Python API: a keyed channel to each other member.

#ifndef NPULINK_CLIENT_CANN_DATADIST_GROUPS_H_
#define NPULINK_CLIENT_CANN_DATADIST_GROUPS_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "npulink/endpoint.h"
#include "proto/base/mutex.h"

namespace npulink::datadist {

// Whether the error only says that this link or channel does not lead to a live peer.
bool LeadsNowhere(const absl::Status& status);

// Thread-safe. Ids count from 1 and are never used again. An unknown one is kFailedPrecondition.
class Groups {
 public:
  struct Member {
    uint64_t cluster_id = 0;
    ChannelOptions channel;
  };

  // `endpoint` must outlive it, and closes the channels that are left.
  Groups(Session session, Endpoint& endpoint);

  // Returns at once. The other members must come within the time-out.
  absl::StatusOr<uint64_t> Join(absl::Span<const Member> others, std::chrono::milliseconds timeout);
  // That of the channel that is worst off.
  absl::StatusOr<ChannelStatus> StatusOf(uint64_t id) const;
  // Waits for this process's calls on the group, each of which has a time-out.
  absl::Status Leave(uint64_t id);
  bool empty() const;

  // Runs `call` on the newest channel that leads to the cluster. If none does, the result is that
  // of the newest; and nothing if the cluster is in no group. Unless `only` is 0, no other channel
  // counts. All those that work lead to one process.
  std::optional<absl::Status> Over(uint64_t cluster_id, ChannelId only,
                                   absl::FunctionRef<absl::Status(ChannelId)> call) const;

 private:
  struct Group {
    std::vector<ChannelId> channels;
    // Shared by the calls on the channels. Guards `left`.
    std::shared_mutex in_use;
    bool left = false;
  };
  struct Route {
    std::shared_ptr<Group> group;
    ChannelId channel{};
  };

  absl::StatusOr<std::shared_ptr<Group>> Find(uint64_t id) const;
  absl::Status Explain(ChannelId channel, absl::Status status) const;

  const Session session_;
  Endpoint& endpoint_;

  mutable base::Mutex mutex_;
  uint64_t next_id_ ABSL_GUARDED_BY(mutex_) = 1;
  std::map<uint64_t, std::shared_ptr<Group>> groups_ ABSL_GUARDED_BY(mutex_);
  // By cluster id, oldest first.
  std::multimap<uint64_t, Route> routes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::datadist

#endif  // NPULINK_CLIENT_CANN_DATADIST_GROUPS_H_
