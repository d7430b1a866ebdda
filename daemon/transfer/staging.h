// Passes private memory through a session's slots, which a thread of the client fills and empties.

#ifndef NPULINK_DAEMON_TRANSFER_STAGING_H_
#define NPULINK_DAEMON_TRANSFER_STAGING_H_

#include <array>
#include <deque>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "daemon/transfer/chunk_io.h"
#include "proto/ipc/ring.h"

namespace npulink::daemon {

// A lane holds a chunk's window for as long as the peer takes, so only some slots are lent to
// lanes. Further chunks pass through a buffer of the daemon, of which each channel may have a few,
// and hold a slot only while the client copies. So frozen peers hold up only their own channels.
//
// A client that stops serving its orders holds up only transfers of its own memory, and once such a
// transfer has ended, only if it stopped in the middle of an order.
class Staging : public std::enable_shared_from_this<Staging> {
 public:
  using Done = ChunkIo::Done;

  // `wake` asks for calls of Poll, and runs on `loop`.
  Staging(driver::Executor& loop, std::shared_ptr<ipc::SessionRing> ring, driver::Callback wake);

  // These are the steps of ChunkIo, for any thread.
  void Load(std::shared_ptr<TransferEnd> end, const driver::Chunk& chunk, Done done);
  void Reserve(std::shared_ptr<TransferEnd> end, const driver::Chunk& chunk, Done done);
  void Store(driver::Window reserved, Done done);
  // Drops the requests of a channel's transfers that have ended, and withdraws their orders.
  void Purge(uint64_t channel);

  // The rest is for the loop. Poll says whether any order had been served.
  bool Poll();
  bool HasServedOrders() const;
  // The client is gone.
  void Close();

 private:
  enum Direction { kFromClient, kToClient };
  using Slots = absl::InlinedVector<uint32_t, 8>;

  // This holds the slots or the buffer of one chunk, which go back when it is dropped.
  struct Lease {
    ~Lease();
    // Drops all that holds the transfer, and keeps the slots.
    void LetGo() {
      end = nullptr;
      done = nullptr;
    }

    std::shared_ptr<Staging> staging;
    // The end is null once all the orders that are left have been withdrawn.
    std::shared_ptr<TransferEnd> end;
    uint64_t channel = 0;
    driver::Chunk chunk;
    Direction direction = kFromClient;
    // Once it is admitted, it counts as lent or has a buffer.
    bool lent = false;
    std::unique_ptr<std::byte[]> buffer;
    Slots slots;
    Done done;
    size_t busy_slots = 0;
    size_t withdrawn_slots = 0;
    ipc::OrderState answer = ipc::OrderState::kServed;
  };

  // A slot with many small pieces takes several orders, one after the other.
  struct Order {
    std::shared_ptr<Lease> lease;
    uint32_t index = 0;
    uint32_t slot_bytes_done = 0;
    bool withdrawn = false;
  };

  // These are one channel's buffers in one direction, and the chunks that wait for them.
  struct Overflow {
    size_t buffers = 0;
    std::deque<std::shared_ptr<Lease>> waiting;
  };

  void Request(Direction direction, std::shared_ptr<TransferEnd> end, const driver::Chunk& chunk,
               Done done);
  void Admit(std::shared_ptr<Lease> lease);
  void AwaitSlots(std::shared_ptr<Lease> lease);
  void Grant(Direction direction);
  void ReturnSlots(Direction direction, Slots slots, size_t lent);
  void ReturnBuffer(Direction direction, uint64_t channel);
  driver::Spans SpansOf(const Lease& lease) const;

  void OrderAll(const std::shared_ptr<Lease>& lease);
  void Continue(Order order);
  void Withdraw(Order& order);
  std::atomic<ipc::OrderState>& StateOf(const Order& order) const {
    return ring_->orders[order.lease->slots[order.index]].state;
  }
  void Answer(const std::shared_ptr<Lease>& lease);
  void Publish();

  driver::Executor& loop_;
  const std::shared_ptr<ipc::SessionRing> ring_;
  driver::Callback wake_;
  // Slots are taken from the back, so that the few in use stay in the cache.
  std::array<std::vector<uint32_t>, 2> free_;
  std::array<size_t, 2> lent_{};
  std::array<std::deque<std::shared_ptr<Lease>>, 2> waiting_;
  std::map<std::pair<Direction, uint64_t>, Overflow> overflows_;
  std::deque<Order> posted_;
  uint32_t served_ = 0;
  uint32_t published_ = 0;
  driver::Spans pieces_;
  bool closed_ = false;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TRANSFER_STAGING_H_
