// The data plane of one channel. Any thread may call it.

#ifndef NPULINK_CLIENT_CANN_HCOMM_CHANNEL_H_
#define NPULINK_CLIENT_CANN_HCOMM_CHANNEL_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>

#include "absl/status/statusor.h"
#include "client/cann/hcomm/local_endpoint.h"
#include "npulink/stream.h"
#include "proto/base/mutex.h"

namespace npulink::hcomm {

// How long a call waits for a channel that is connecting. Programs poll a hundred times without
// sleeping, and then give up.
inline constexpr std::chrono::milliseconds kConnectPatience{20};

// What a channel was created with. Neighbours in one call share it.
struct Terms {
  std::shared_ptr<LocalEndpoint> endpoint;
  // Whether its engine is COMM_ENGINE_CPU, whose notifies take no thread.
  bool direct = false;
  uint32_t notifies = 0;
  RegionList regions;
};

struct Transfer {
  enum class Direction { kWrite, kRead };

  Direction direction{};
  void* dst = nullptr;
  const void* src = nullptr;
  uint64_t bytes = 0;
  std::optional<Reduction> reduction;
  // To record at the other end afterwards.
  std::optional<uint32_t> notify;
};

class Channel {
 public:
  Channel(ChannelId id, std::shared_ptr<const Terms> terms);

  const Terms& terms() const { return *terms_; }
  bool has_queued_transfers() const { return has_queued_transfers_; }

  // On a thread's stream. What is refused queues nothing.
  absl::Status Queue(const Stream& stream, const Transfer& transfer);
  absl::Status QueueRecord(const Stream& stream, uint32_t notify);
  absl::Status QueueWait(const Stream& stream, uint32_t notify, std::chrono::milliseconds timeout);

  // The direct calls, which have a stream of the channel's own.
  absl::Status Submit(const Transfer& transfer);
  absl::Status Record(uint32_t notify);
  absl::Status Wait(uint32_t notify, std::chrono::milliseconds timeout);
  absl::Status Fence();

  // Gives what was submitted the time to end.
  void Linger(std::chrono::steady_clock::time_point deadline);

 private:
  LocalEndpoint& endpoint() const { return *terms_->endpoint; }

  absl::Status CheckJoined();
  absl::Status CheckRemote(Range range);
  absl::Status Put(const Stream& stream, const Transfer& transfer);
  absl::StatusOr<Stream> DirectStream();
  std::optional<Stream> DirectStreamIfAny();

  const ChannelId id_;
  const std::shared_ptr<const Terms> terms_;
  std::atomic<bool> joined_{false};
  std::atomic<bool> has_queued_transfers_{false};

  base::Mutex mutex_;
  std::optional<Stream> direct_stream_ ABSL_GUARDED_BY(mutex_);
  // The imports that the other end has confirmed as its own and as open to this channel.
  std::set<uint64_t> confirmed_ ABSL_GUARDED_BY(mutex_);
};

// Waits for the stream's tasks until the deadline, whatever their outcome.
void LingerOn(const Stream& stream, std::chrono::steady_clock::time_point deadline);
// For a call that destroys channels or threads. Programs leave a last notify without waiting for
// it.
std::chrono::steady_clock::time_point LingerDeadline();

}  // namespace npulink::hcomm

#endif  // NPULINK_CLIENT_CANN_HCOMM_CHANNEL_H_
