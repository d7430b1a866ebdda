// The keyed channels of each session, by handle.
//
// The client picks a handle: a small slot number in its lower half, and in its upper half a number
// that tells it from the slot's earlier holders. So the status of a million is a walk over an
// array.

#ifndef NPULINK_DAEMON_CHANNEL_HANDLES_H_
#define NPULINK_DAEMON_CHANNEL_HANDLES_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "daemon/channel/channel_table.h"

namespace npulink::daemon {

// The object lives on the control loop.
class Handles {
 public:
  static constexpr uint32_t kMaxSlots = uint32_t{1} << 22;
  static constexpr uint32_t kGenerations = uint32_t{1} << 30;

  // A byte for each handle: a v1::GetChannelStatusResponse::Status.
  using Report = absl::AnyInvocable<void(absl::StatusOr<std::string>)>;

  Handles(driver::Executor& control, ChannelTable& channels);

  // This says whether all of them could be added.
  absl::Status CheckFree(uint32_t session, std::vector<uint64_t> handles) const;
  // Until the channel is closed.
  void Add(Channel& channel);
  Channel* Find(uint32_t session, uint64_t handle) const;

  // Reports once none is connecting, or after `patience`. Borrows the list until then.
  void Await(uint32_t session, absl::Span<const uint64_t> handles,
             std::chrono::milliseconds patience, Report report);

 private:
  struct Table {
    // Both go by slot. A mark is a generation above two bits of status, or 0: all that a query
    // reads, small enough to stay in the cache.
    std::vector<uint32_t> marks;
    std::vector<Channel*> channels;
    size_t used = 0;
  };
  struct Waiter {
    uint32_t session = 0;
    absl::Span<const uint64_t> handles;
    // None before this one is connecting.
    size_t settled = 0;
    Report report;
    driver::Timer patience;
  };

  const Table& TableOf(uint32_t session) const;
  absl::StatusOr<std::string> Statuses(uint32_t session, absl::Span<const uint64_t> handles) const;
  void OnChange(const Channel& channel);
  void Recheck();
  void Answer(uint64_t waiter);

  driver::Executor& control_;
  std::map<uint32_t, Table> tables_;
  const Table empty_;
  std::map<uint64_t, Waiter> waiters_;
  uint64_t last_waiter_ = 0;
  bool recheck_posted_ = false;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_CHANNEL_HANDLES_H_
