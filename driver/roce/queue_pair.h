// A reliable connection: packets by SEND against the receiver's credit, and one-sided reads.

#ifndef NPULINK_DRIVER_ROCE_QUEUE_PAIR_H_
#define NPULINK_DRIVER_ROCE_QUEUE_PAIR_H_

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "driver/registry.h"
#include "driver/roce/nic.h"

namespace npulink::driver::roce {

// Bytes that are contiguous at both ends.
struct Stretch {
  ibv_sge local;
  uint64_t remote_address;
  uint32_t remote_key;
};

// For one thread. Any error is final. Once it is destroyed, the NIC touches no memory for it.
class QueuePair {
 public:
  // `on_failure` is that of a Nic::Subscriber.
  static absl::StatusOr<std::unique_ptr<QueuePair>> Create(
      std::shared_ptr<Nic> nic, const std::string& local_ip, const NetworkOptions& network,
      std::function<void(absl::Status)> on_failure);
  ~QueuePair();

  std::string Describe() const;
  absl::Status Connect(absl::string_view remote_description);

  // Sends packets for as long as there is credit and `fill` returns a size other than 0.
  absl::Status Send(absl::FunctionRef<size_t(absl::Span<char> room)> fill);
  // Posts, as one chain, as many of the stretches as the queue takes, and drops them from the list.
  absl::Status Read(absl::Span<Stretch>& stretches);
  // Ends in an error if the other queue pair is gone. It needs nothing of the other's thread.
  absl::Status Probe();

  // Work requests complete in order. The last one of each Read is seen to.
  uint64_t posted() const { return posted_; }
  uint64_t completed() const { return completed_; }

  // Takes a bounded number of completions. False if there were none.
  absl::StatusOr<bool> Poll(absl::FunctionRef<absl::Status(absl::string_view packet)> receive);
  // Has the next completion make wake_fd() readable. False if there is something to Poll already.
  bool Arm();
  int wake_fd() const { return channel_->fd; }
  void TakeWakeUps();

 private:
  // What each end tells the other, little-endian.
  struct Card {
    std::array<uint8_t, sizeof(ibv_gid)> gid;
    uint64_t beacon_address;
    uint32_t beacon_key;
    uint32_t number;
    uint32_t first_sequence;
    uint32_t mtu;
    uint32_t max_read_bytes;
    uint16_t reads_served_at_once;
    uint16_t packets;
  };
  struct Unmap {
    void operator()(char* data) const;
    size_t bytes;
  };

  explicit QueuePair(std::shared_ptr<Nic> nic) : nic_(std::move(nic)) {}

  absl::Status FindPath(const std::string& local_ip, const NetworkOptions& network);
  absl::Status CreateQueues();
  absl::Status CreateBuffers();
  char* Buffer(size_t index) const;
  absl::Status PostReceive(uint64_t index);
  ibv_send_wr& AddRequest(ibv_wr_opcode opcode);
  void AddEntry(const ibv_sge& entry);
  absl::Status PostChain();
  void Fetch();

  const std::shared_ptr<Nic> nic_;
  // Receive buffers, send buffers, and the beacon that probes read.
  std::unique_ptr<char, Unmap> buffers_{nullptr, {}};
  Owned<ibv_mr> buffers_region_;
  Owned<ibv_mr> beacon_region_;
  Owned<ibv_comp_channel> channel_;
  Owned<ibv_cq> completions_;
  Owned<ibv_qp> pair_;

  ibv_ah_attr path_{};
  Card own_{};
  Card other_{};
  uint32_t depth_ = 0;
  int max_entries_ = 0;

  uint64_t posted_ = 0;
  uint64_t completed_ = 0;
  std::vector<ibv_send_wr> chain_;
  std::vector<ibv_sge> entries_;

  uint64_t packets_sent_ = 0;
  // For each send buffer, the work request that used it last.
  std::vector<uint64_t> last_use_;
  uint32_t credit_ = 0;
  uint32_t credit_owed_ = 0;

  std::array<ibv_wc, 32> fetched_{};
  int fetched_count_ = 0;
  bool armed_ = false;
};

}  // namespace npulink::driver::roce

#endif  // NPULINK_DRIVER_ROCE_QUEUE_PAIR_H_
