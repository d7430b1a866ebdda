// The half of a roce lane that serves chunks: it lends registered memory, and copies any other.

#ifndef NPULINK_DRIVER_ROCE_CHUNK_SERVER_H_
#define NPULINK_DRIVER_ROCE_CHUNK_SERVER_H_

#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "driver/roce/nic.h"
#include "driver/roce/records.h"
#include "driver/runtime/fair_queue.h"

namespace npulink::driver::roce {

class ChunkServer {
 public:
  ChunkServer(MemoryDirectory& directory, Nic& nic, Outbox& outbox)
      : directory_(directory), nic_(nic), outbox_(outbox) {}

  // The reader can read this chunk by itself. Any other is copied.
  void MayLend(const Record& ask);
  void Serve(const Chunk& chunk, Window source);
  // Drops the transfer's windows. What is lent stays readable, so that no read breaks the queue
  // pair, but is then reported as spoiled.
  void Cancel(uint64_t transfer);
  absl::Status OnDone(const Record& done);

  // Fills a packet: first from the outbox, then with grants and copies in their owners' turns.
  size_t Fill(absl::Span<char> packet);

  bool idle() const { return replies_.empty() && !copying_ && grants_.empty(); }

 private:
  struct Reply {
    Chunk chunk;
    Window source;
    // This is empty if it is to be copied.
    std::vector<MemoryDirectory::Lease> leases;
  };

  void Grant(Reply reply);
  void Copy(absl::Span<char>& room);

  MemoryDirectory& directory_;
  Nic& nic_;
  Outbox& outbox_;
  // The entries go by transfer and offset.
  std::set<std::pair<uint64_t, uint64_t>> lendable_;
  FairQueue<Reply> replies_;

  std::optional<Reply> copying_;
  absl::Span<Span> uncopied_;
  uint32_t copied_ = 0;

  std::map<uint64_t, Reply> grants_;
  uint64_t last_grant_ = 0;
};

}  // namespace npulink::driver::roce

#endif  // NPULINK_DRIVER_ROCE_CHUNK_SERVER_H_
