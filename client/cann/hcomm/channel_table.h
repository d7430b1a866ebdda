// The process's channels, by handle. A handle is the ChannelId, whose lower half is a small, dense
// slot number, so the table is an array. Any thread may call it.

#ifndef NPULINK_CLIENT_CANN_HCOMM_CHANNEL_TABLE_H_
#define NPULINK_CLIENT_CANN_HCOMM_CHANNEL_TABLE_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "client/cann/hcomm/channel.h"
#include "proto/base/mutex.h"

namespace npulink::hcomm {

// An unknown handle gives kNotFound. Only after Attached().
class ChannelTable {
 public:
  // What the table held of a channel.
  struct Entry {
    ChannelId id{};
    std::shared_ptr<const Terms> terms;
    // Made on first use.
    std::shared_ptr<Channel> channel;
  };

  static ChannelTable& Shared();

  void Add(int device, absl::Span<const ChannelId> ids,
           std::vector<std::shared_ptr<const Terms>> terms);
  // Moves the channels to `removed`, up to the first that is not one of the device's.
  absl::Status Remove(int device, absl::Span<const ChannelHandle> handles,
                      std::vector<Entry>& removed);

  absl::StatusOr<std::shared_ptr<Channel>> Find(ChannelHandle handle);
  // Whether each names a slot that the device uses. A slot's earlier holders pass too.
  absl::Status CheckSlots(int device, absl::Span<const ChannelHandle> handles) const;

 private:
  static constexpr int kFree = -1;

  Entry* EntryOf(ChannelHandle handle) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable base::Mutex mutex_;
  std::vector<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  // Apart from the entries, so that a million are checked in a millisecond.
  std::vector<int> devices_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::hcomm

#endif  // NPULINK_CLIENT_CANN_HCOMM_CHANNEL_TABLE_H_
