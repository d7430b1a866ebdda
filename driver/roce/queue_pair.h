// A reliable connection: packets by SEND against the receiver's credit, and one-sided reads.
// Packets have a queue pair of their own, since they would wait for all the reads that were posted
// before. Reads may have several, which a fabric may spread over its paths.

#ifndef NPULINK_DRIVER_ROCE_QUEUE_PAIR_H_
#define NPULINK_DRIVER_ROCE_QUEUE_PAIR_H_

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "driver/roce/nic.h"
#include "driver/transport.h"

namespace npulink::driver::roce {

// Bytes that are contiguous at both ends.
struct Stretch {
  ibv_sge local;
  uint64_t remote_address;
  uint32_t remote_key;
};

// Only one thread may use the object. Any error is final. Once it is destroyed, the NIC touches no
// memory for it.
class QueuePair {
 public:
  static constexpr size_t kMostReadQueues = 8;

  // `on_failure` is that of a Nic::Subscriber.
  static absl::StatusOr<std::unique_ptr<QueuePair>> Create(
      std::shared_ptr<Nic> nic, const std::string& local_ip, const NetworkOptions& network,
      const std::function<void(absl::Status)>& on_failure);
  ~QueuePair();

  std::string Describe() const;
  absl::Status Connect(absl::string_view remote_description);

  // Sends packets for as long as there is credit and `fill` returns a size other than 0.
  absl::Status Send(absl::FunctionRef<size_t(absl::Span<char> room)> fill);
  // Posts, as one chain, as many of the stretches as the queue takes, and drops them from the list.
  absl::Status Read(size_t queue, absl::Span<Stretch>& stretches);
  // Ends in an error if the other queue pair is gone. It needs nothing of the other's thread.
  absl::Status Probe();

  // Once it is connected, both ends have this many.
  size_t read_queues() const { return std::min(own_.read_queues, other_.read_queues); }
  // These count a queue's work requests, which complete in order. The last one of each Read is seen
  // to.
  uint64_t posted(size_t queue) const { return queues_[kReads + queue].posted; }
  uint64_t completed(size_t queue) const { return queues_[kReads + queue].completed; }
  uint64_t completed_reads() const;

  // Takes a bounded number of completions. False if there were none.
  absl::StatusOr<bool> Poll(absl::FunctionRef<absl::Status(absl::string_view packet)> receive);
  // Makes wake_fd() readable at the next completion. False if there is something to Poll already.
  bool Arm();
  int wake_fd() const { return channel_->fd; }
  void TakeWakeUps();

 private:
  // This is a queue's index. Those from kReads on all read.
  using Use = size_t;
  static constexpr Use kPackets = 0;
  static constexpr Use kReads = 1;

  struct Queue {
    Owned<ibv_qp> pair;
    uint64_t posted = 0;
    uint64_t completed = 0;
  };
  // This is what each end tells the other, little-endian.
  struct Card {
    std::array<uint8_t, sizeof(ibv_gid)> gid;
    uint64_t beacon_address;
    uint32_t beacon_key;
    // The entries go by use.
    std::array<uint32_t, kReads + kMostReadQueues> numbers;
    uint32_t read_queues;
    uint32_t first_sequence;
    uint32_t mtu;
    uint32_t max_read_bytes;
    uint32_t reads_served_at_once;
    uint32_t packets;
  };
  struct Unmap {
    void operator()(char* data) const;
    size_t bytes;
  };

  explicit QueuePair(std::shared_ptr<Nic> nic) : nic_(std::move(nic)) {}

  absl::Status FindPath(const std::string& local_ip, const NetworkOptions& network);
  absl::Status CreateQueues();
  absl::Status CreateQueue(Use use, const ibv_qp_cap& capacity);
  absl::Status ConnectQueue(Use use);
  absl::Status CreateBuffers();
  char* Buffer(size_t index) const;
  absl::Status PostReceive(uint64_t index);
  ibv_send_wr& AddRequest(Use use);
  void AddEntry(const ibv_sge& entry);
  absl::Status PostChain(Use use);
  void Fetch();

  const std::shared_ptr<Nic> nic_;
  // Receive buffers, send buffers, and the beacon that each chain of reads ends with.
  std::unique_ptr<char, Unmap> buffers_{nullptr, {}};
  Owned<ibv_mr> buffers_region_;
  Owned<ibv_mr> beacon_region_;
  Owned<ibv_comp_channel> channel_;
  Owned<ibv_cq> completions_;
  // The entries go by use.
  std::vector<Queue> queues_;
  uint8_t ack_timeout_ = 0;

  ibv_ah_attr path_{};
  Card own_{};
  Card other_{};
  uint32_t depth_ = 0;
  int max_entries_ = 0;

  std::vector<ibv_send_wr> chain_;
  std::vector<ibv_sge> entries_;

  uint32_t credit_ = 0;
  uint32_t credit_owed_ = 0;

  std::array<ibv_wc, 32> fetched_{};
  int fetched_count_ = 0;
  bool armed_ = false;
};

}  // namespace npulink::driver::roce

#endif  // NPULINK_DRIVER_ROCE_QUEUE_PAIR_H_
