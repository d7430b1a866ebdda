// The transfer protocol, which is the same on every lane.
//
// The end that was asked for a transfer sends the other its selection. The other checks it and
// holds the memory. The destination then reads chunk by chunk, so a push is a request to pull.
// Either end stops by dropping its windows and saying so; it never needs the other's help. Only the
// result of a failed push waits, briefly, to hear that its destination has stopped too.

#ifndef NPULINK_DAEMON_TRANSFER_TRANSFER_ENGINE_H_
#define NPULINK_DAEMON_TRANSFER_TRANSFER_ENGINE_H_

#include <array>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/node_hash_map.h"
#include "daemon/stats/transfer_stats.h"
#include "daemon/transfer/chunk_io.h"
#include "daemon/transfer/message.h"
#include "daemon/transfer/request.h"
#include "driver/transport.h"

namespace npulink::daemon {

// An engine owns the lane to one peer, and lives on that lane's loop, in a shared_ptr.
class TransferEngine : public std::enable_shared_from_this<TransferEngine>,
                       public driver::Lane::Listener {
 public:
  // The result is null if the peer has no such channel with this daemon.
  using FindChannel = absl::AnyInvocable<std::shared_ptr<ChannelAccess>(uint64_t channel)>;
  using MakeLane = absl::AnyInvocable<absl::StatusOr<std::unique_ptr<driver::Lane>>(Listener&)>;
  struct Events {
    // The description is for the other end's Connect.
    absl::AnyInvocable<void(std::string)> described;
    absl::AnyInvocable<void()> up;
    absl::AnyInvocable<void(absl::Status)> down;
  };

  // Exactly one end of a lane `dials`, which keeps the two ends' transfer ids apart.
  TransferEngine(driver::Executor& loop, bool dials, FindChannel find_channel, LaneStats stats,
                 Events events);
  // The other methods are only for an engine that has opened its lane.
  absl::Status Open(MakeLane make_lane);
  void Connect(absl::string_view description) { lane_->Connect(description); }

  void Start(TransferRequest request);
  // Ends the transfer with this result, unless it has ended. Only a call can be finished with
  // success, and it then lasts until the other end has heard of that.
  void Finish(const TransferEnd& end, const absl::Status& result);
  // Ends the transfers that use something revoked, among those of a session or of one channel of
  // it.
  void Sweep(uint32_t session, std::optional<uint64_t> channel);
  // Holds `fence` until the transfers that this end started on the channel are over. It ends those
  // that have stalled, and at the deadline all.
  void AwaitTransfers(uint32_t session, uint64_t channel, driver::Clock::time_point deadline,
                      const Fence& fence);
  // The lane is lost. Afterwards the engine is only destroyed.
  void Abort(const absl::Status& reason);

  void OnUp() override { events_.up(); }
  void OnDescription(absl::string_view text) override { events_.described(std::string(text)); }
  void OnDown(const absl::Status& reason) override { events_.down(reason); }
  void OnMessage(absl::string_view message) override;
  void OnRead(const driver::Chunk& chunk) override;
  void OnArrived(const driver::Chunk& chunk, driver::Window window,
                 const absl::Status& result) override;

 private:
  using Key = std::pair<Role, uint64_t>;
  // These are a channel, one of its signals, and a transfer that waits for it.
  using Awaiting = std::tuple<uint64_t, uint32_t, uint64_t>;

  // These are the priority's negative, the flow's bytes by which it is due, and the transfer.
  using Turn = std::tuple<int64_t, uint64_t, uint64_t>;

  // This is a stretch of a transfer that the card lane reads.
  struct CardRead {
    std::shared_ptr<driver::CardLink> link;
    // These are the first bytes that landed, if the link has yet to prove itself.
    std::string sample;
    bool granted = false;
    bool landed = false;
  };
  struct CardReads {
    uint32_t stretch_bytes = 0;
    // The entries go by offset.
    std::map<uint64_t, CardRead> open;
    // Staging begins where the first read failed, once all are over.
    bool failed = false;
  };

  struct Transfer {
    // Only a destination can tell this.
    bool complete() const {
      const Checksums* const checksums = end->checksums();
      return landed == end->extents().size() &&
             (checksums == nullptr || checksums->verified_bytes() == landed);
    }
    CardRead* FindCardRead(uint64_t offset) const {
      return card_reads != nullptr && card_reads->open.contains(offset)
                 ? &card_reads->open.at(offset)
                 : nullptr;
    }
    uint32_t CardLength(uint64_t offset) const {
      return std::min<uint64_t>(card_reads->stretch_bytes, end->extents().size() - offset);
    }
    bool IsPushedHere(Role role) const { return role == Role::kDestination && !own && !call; }

    std::shared_ptr<TransferEnd> end;
    const ChunkIo* io = nullptr;
    // This says that this end asked for the transfer.
    bool own = false;
    bool call = false;
    bool push = false;
    // This says that some of its bytes may have left.
    bool served = false;
    absl::AnyInvocable<void(absl::string_view)> on_reply;
    driver::Clock::time_point last_progress;
    driver::Timer deadline;
    std::optional<driver::Timer> linger;
    std::optional<Awaiting> awaiting;
    // Only a transfer that has bytes is counted.
    std::optional<PeerStats::Entry> entry;

    // These are for a destination.
    Turn turn;
    uint32_t chunk_bytes = 0;
    uint64_t asked = 0;
    uint64_t landed = 0;
    uint64_t credit = 0;
    std::unique_ptr<CardReads> card_reads;
    // This is for a source.
    uint32_t card_jobs = 0;
  };

  // The transfers of one channel read within one allowance. Of those with the highest priority,
  // that goes first which would have ended first, had each been alone. So equals end one after the
  // other, a small one overtakes a large one, and none waits for ever.
  struct Flow {
    uint64_t credit = 0;
    uint64_t asked = 0;
    std::set<Turn> turns;
  };

  class OpenRead;
  struct PushResult;
  // A push that has failed is kept until its destination confirms that it writes no more.
  struct UnconfirmedPush {
    std::shared_ptr<PushResult> result;
    driver::Timer patience;
  };

  using Transfers = absl::node_hash_map<uint64_t, Transfer>;
  using Next = void (TransferEngine::*)(Transfer&, const driver::Chunk&, driver::Window);

  // transfer_engine.cc begins and ends transfers.
  Transfers& transfers(Role role) { return transfers_[static_cast<size_t>(role)]; }
  Transfer* Find(Role role, uint64_t id);
  std::vector<Key> TransfersOf(uint32_t session, std::optional<uint64_t> channel) const;
  void Ask(uint64_t id, TransferRequest& request);
  // A time-out of zero means none.
  Transfer* Begin(Role role, uint64_t id, std::shared_ptr<TransferEnd> end,
                  std::chrono::milliseconds timeout = {});
  void SetDeadline(Role role, uint64_t id, std::chrono::milliseconds limit);
  void Admit(Role role, const MessageHeader& header, absl::string_view selection);
  void OnOtherEnded(Role role, const MessageHeader& header, absl::string_view text);
  // Every transfer ends through Drop. End also tells the other end.
  void End(Role role, uint64_t id, const absl::Status& result);
  void Drop(Role role, uint64_t id, const absl::Status& result);
  void SendEnded(Role role, uint64_t id, const absl::Status& result, absl::string_view reply = {});
  void Send(const MessageHeader& header, absl::string_view body);

  // engine_chunks.cc moves their bytes.
  void BeginReading(uint64_t id, Transfer& transfer);
  void ReturnCredit(const Transfer& transfer);
  void Pump(uint64_t flow_key);
  uint64_t CreditOfChannel() const;
  uint64_t CreditFor(const Transfer& transfer, const driver::Chunk& chunk) const;
  // The result takes the transfer on to `next` when a step of its ChunkIo reports back.
  ChunkIo::Done Then(Role role, const driver::Chunk& chunk, Next next,
                     std::shared_ptr<OpenRead> read = nullptr);
  void Read(Transfer& transfer, const driver::Chunk& chunk, driver::Window window);
  void Serve(Transfer& transfer, const driver::Chunk& chunk, driver::Window window);
  void Land(Transfer& transfer, const driver::Chunk& chunk, driver::Window window);
  void OnDigest(const MessageHeader& header, absl::string_view body);

  // engine_cards.cc has the destination's card read them instead, where it can.
  bool BeginCardReads(uint64_t id, Transfer& transfer);
  void AskCards(uint64_t id, Transfer& transfer);
  void SendCardStep(MessageKind kind, uint64_t id, const Transfer& transfer, uint64_t offset);
  void ServeCardStep(const MessageHeader& header, absl::string_view length_bytes);
  void OnCardGrant(const MessageHeader& header, absl::string_view grant);
  void OnCardHeld(const MessageHeader& header, absl::string_view sample);
  void SettleCardRead(uint64_t id, Transfer& transfer, uint64_t offset, const absl::Status& result);
  // Runs `work` on the end's device, and gives `next` its result if the transfer is still on.
  template <typename Work, typename Continuation>
  void OnCard(Role role, uint64_t id, Work work, Continuation next);

  // engine_calls.cc serves signals and calls, which move no bytes.
  void OnSignal(const MessageHeader& header);
  void OnCall(const MessageHeader& header, absl::string_view call);
  void Reply(uint64_t id, const absl::StatusOr<std::string>& reply, ReplyKind kind);
  void OnProgress(const MessageHeader& header, absl::string_view reply);

  // engine_pushes.cc fences a push that has failed: at its source before Drop, on hearing from its
  // destination, and at that destination.
  void AwaitDestination(uint64_t id, TransferEnd& end);
  void OnDestinationFenced(uint64_t id);
  void EndPushedHere(uint64_t id, const absl::Status& failure);

  // engine_stats.cc counts. Settle gives the result, with the id of a transfer that has failed.
  static Direction WayOf(Role role) {
    return role == Role::kSource ? Direction::kOut : Direction::kIn;
  }
  void Enter(Role role, uint64_t id, Transfer& transfer);
  void Advance(Role role, Transfer& transfer, uint32_t bytes);
  absl::Status Settle(Transfer& transfer, const absl::Status& result);
  void NoteRefusal(Role role, const MessageHeader& header, const absl::Status& refusal);

  driver::Executor& loop_;
  FindChannel find_channel_;
  LaneStats lane_stats_;
  Events events_;
  uint64_t last_id_;
  // These go by role. On the lane to this daemon itself, both ends of a transfer are here.
  std::array<Transfers, 2> transfers_;
  // The same are filed by session and channel, so that nobody pays for a walk over another's.
  absl::btree_set<std::tuple<uint32_t, uint64_t, Key>> index_;
  absl::node_hash_map<uint64_t, Flow> flows_;
  std::set<Awaiting> awaiting_;
  std::map<uint64_t, UnconfirmedPush> unconfirmed_;
  std::map<uint64_t, driver::Timer> unlink_checks_;
  uint64_t last_unlink_check_ = 0;
  std::string outgoing_;
  std::unique_ptr<driver::Lane> lane_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TRANSFER_TRANSFER_ENGINE_H_
