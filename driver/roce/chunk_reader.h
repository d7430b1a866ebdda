// The half of a roce lane that asks for chunks, and reads those that it is granted.

#ifndef NPULINK_DRIVER_ROCE_CHUNK_READER_H_
#define NPULINK_DRIVER_ROCE_CHUNK_READER_H_

#include <deque>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "driver/roce/queue_pair.h"
#include "driver/roce/records.h"
#include "driver/runtime/fair_queue.h"

namespace npulink::driver::roce {

// Destroy the queue pair first: the NIC may be writing to the windows.
class ChunkReader {
 public:
  ChunkReader(MemoryDirectory& directory, Nic& nic, Outbox& outbox, Lane::Listener& listener)
      : directory_(directory), nic_(nic), outbox_(outbox), listener_(listener) {}

  void Ask(const Chunk& chunk, Window destination);
  // Drops the transfer's windows: at once, or in Retire if they have reads posted.
  void Cancel(uint64_t transfer);

  absl::Status OnData(const Record& record, absl::string_view bytes);
  absl::Status OnGrant(const Record& record, absl::string_view pieces);
  void OnVerdict(const Record& record);

  // Answers the grants whose reads have all completed.
  void Retire(const QueuePair& pair);
  absl::Status PostReads(QueuePair& pair);

  bool idle() const { return asked_.empty() && running_.empty(); }
  // This says whether the window of a cancelled read is still held.
  bool draining() const;

 private:
  enum class Stage : uint8_t { kAsked, kCopying, kGranted, kRunning, kRead };
  struct Request {
    Chunk chunk;
    Window destination;
    // This is empty if it must be copied.
    std::vector<MemoryDirectory::Lease> leases;
    Stage stage = Stage::kAsked;
    bool cancelled = false;

    Spans unfilled_spans;
    absl::Span<Span> unfilled;
    uint32_t filled = 0;

    uint64_t grant = 0;
    std::vector<Stretch> stretches;
    absl::Span<Stretch> unposted;
    size_t queue = 0;
    uint64_t last_work_request = 0;
  };
  using Requests = std::map<std::pair<uint64_t, uint64_t>, std::shared_ptr<Request>>;

  void SayDone(const Request& request);
  void Arrive(Requests::iterator entry);

  MemoryDirectory& directory_;
  Nic& nic_;
  Outbox& outbox_;
  Lane::Listener& listener_;
  // The entries go by transfer and offset, until they arrive or are cancelled.
  Requests asked_;
  FairQueue<std::shared_ptr<Request>> granted_;
  // A queue takes one request at a time, until all of it is posted.
  std::deque<std::shared_ptr<Request>> running_;
  size_t running_bytes_ = 0;
};

}  // namespace npulink::driver::roce

#endif  // NPULINK_DRIVER_ROCE_CHUNK_READER_H_
