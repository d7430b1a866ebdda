// The transfer protocol, the same on every lane.
//
// The end that was asked for a transfer sends the other its selection. The other checks it and
// holds the memory. The destination then reads chunk by chunk, so a push is a request to pull.
// Either end stops by dropping its windows and saying so; it never needs the other's help. Only the
// result of a failed push waits, briefly, to hear that its destination has stopped too.

#ifndef NPULINK_DAEMON_TRANSFER_MOVER_H_
#define NPULINK_DAEMON_TRANSFER_MOVER_H_

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "daemon/transfer/ledger.h"
#include "daemon/transfer/request.h"
#include "daemon/transfer/staging.h"
#include "driver/transport.h"

namespace npulink::daemon {

// Lives on its lane's loop.
class Mover : public std::enable_shared_from_this<Mover> {
 public:
  // Null if the peer has no such channel with this daemon.
  using FindConduit = absl::AnyInvocable<std::shared_ptr<Conduit>(uint64_t channel)>;

  // Exactly one end of a lane `dials`, which keeps the two ends' transfer ids apart.
  Mover(driver::Executor& loop, driver::Lane& lane, bool dials, FindConduit find_conduit,
        Meter meter);

  void Start(TransferRequest request);
  // Ends the transfers that use something revoked.
  void Sweep();
  // Holds `fence` until the transfers that this end started on the channel are over. Ends those
  // that have stalled, and at the deadline all.
  void Drain(uint64_t channel, driver::Clock::time_point deadline, const Fence& fence);
  // The lane is lost. Afterwards the mover is only destroyed.
  void Abort(const absl::Status& reason);

  void OnMessage(absl::string_view message);
  void OnRead(const driver::Chunk& chunk);
  void OnArrived(const driver::Chunk& chunk, driver::Window window, const absl::Status& result);

 private:
  enum class Role : uint8_t { kSource, kDestination };
  // A channel, one of its signals, and a transfer that waits for it.
  using Awaiting = std::tuple<uint64_t, uint32_t, uint64_t>;

  struct Transfer {
    // At the destination.
    bool complete() const {
      const Checksums* const checksums = side->checksums();
      return landed == side->extents().size() &&
             (checksums == nullptr || checksums->verified_bytes() == landed);
    }

    bool IsPushedHere(Role role) const { return role == Role::kDestination && !own && !call; }

    std::shared_ptr<Side> side;
    bool own = false;
    bool call = false;
    // Whether it is this end's own push, and whether any of its bytes may have left.
    bool push = false;
    bool served = false;
    // Of a call that is its own.
    std::shared_ptr<std::string> reply;
    driver::Clock::time_point last_progress;
    driver::Timer deadline;
    std::optional<driver::Timer> linger;
    std::optional<Awaiting> awaiting;
    // Only if it has bytes.
    std::optional<Tally::Entry> entry;
    // At the destination.
    uint32_t chunk_bytes = 0;
    uint64_t asked = 0;
    uint64_t landed = 0;
    uint64_t credit = 0;
  };

  // The reads of one channel. Its transfers take turns within one allowance.
  struct Flow {
    uint64_t credit = 0;
    std::deque<uint64_t> turns;
  };

  class OpenRead;
  struct PushResult;
  // A push that has failed, until its destination confirms that it writes no more.
  struct UnconfirmedPush {
    std::shared_ptr<PushResult> result;
    driver::Timer patience;
  };

  using Transfers = absl::node_hash_map<uint64_t, Transfer>;
  using Step = void (Mover::*)(Transfer&, const driver::Chunk&, driver::Window);

  Transfers& transfers(Role role) { return transfers_[static_cast<size_t>(role)]; }
  Transfer* Find(Role role, uint64_t id);
  void Ask(uint64_t id, TransferRequest& request);
  void SetDeadline(Role role, uint64_t id, std::chrono::milliseconds limit);
  // A time-out of zero means none.
  Transfer* Begin(Role role, uint64_t id, std::shared_ptr<Side> side,
                  std::chrono::milliseconds timeout = {});
  void Admit(Role role, const MessageHeader& header, absl::string_view selection);
  void OnSignal(const MessageHeader& header);
  void OnCall(const MessageHeader& header, absl::string_view call);
  void Reply(uint64_t id, const absl::StatusOr<std::string>& reply);
  void OnDigest(const MessageHeader& header, absl::string_view body);
  void OnOtherEnded(Role role, const MessageHeader& header, absl::string_view text);

  void Pump(uint64_t flow_key);
  uint64_t CreditOfChannel() const;
  uint64_t CreditFor(const Transfer& transfer, const driver::Chunk& chunk) const;
  // The answer to a request for staging slots or a host buffer, which takes the transfer on to
  // `step`.
  Staging::Done Then(Role role, const driver::Chunk& chunk, Step step,
                     std::shared_ptr<OpenRead> read = nullptr);
  void Read(Transfer& transfer, const driver::Chunk& chunk, driver::Window window);
  void Serve(Transfer& transfer, const driver::Chunk& chunk, driver::Window window);
  void Land(Transfer& transfer, const driver::Chunk& chunk, driver::Window window);

  static Direction WayOf(Role role) {
    return role == Role::kSource ? Direction::kOut : Direction::kIn;
  }
  // These keep the ledger. Settle gives the result with the id of a transfer that has failed.
  void Enter(Role role, uint64_t id, Transfer& transfer);
  void Advance(Role role, Transfer& transfer, uint32_t bytes);
  absl::Status Settle(Transfer& transfer, const absl::Status& result);
  void NoteRefusal(Role role, const MessageHeader& header, const absl::Status& refusal);

  // Every transfer ends through Drop. End also tells the other end.
  void End(Role role, uint64_t id, const absl::Status& result);
  void Drop(Role role, uint64_t id, const absl::Status& result);
  // At the source of a failed push, before Drop; on hearing from its destination; and at that.
  void AwaitDestination(uint64_t id, Side& side);
  void OnDestinationFenced(uint64_t id);
  void EndPushedHere(uint64_t id, const absl::Status& failure);
  template <typename Verdict>
  void EndWhere(Verdict verdict);
  void SendEnded(Role role, uint64_t id, const absl::Status& result, absl::string_view reply = {});
  void Send(const MessageHeader& header, absl::string_view body);

  driver::Executor& loop_;
  driver::Lane& lane_;
  FindConduit find_conduit_;
  Meter meter_;
  uint64_t last_id_;
  // By role. On the lane to this daemon itself, both ends of a transfer are here.
  std::array<Transfers, 2> transfers_;
  absl::node_hash_map<uint64_t, Flow> flows_;
  std::set<Awaiting> awaiting_;
  std::map<uint64_t, UnconfirmedPush> unconfirmed_;
  std::map<uint64_t, driver::Timer> drains_;
  uint64_t last_drain_ = 0;
  std::string outgoing_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TRANSFER_MOVER_H_
