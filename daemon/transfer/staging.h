// Passes private memory through a session's slots, which a thread of the client fills and drains.

#ifndef NPULINK_DAEMON_TRANSFER_STAGING_H_
#define NPULINK_DAEMON_TRANSFER_STAGING_H_

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "daemon/transfer/side.h"
#include "driver/transport.h"
#include "proto/ipc/ring.h"

namespace npulink::daemon {

// A client that stops serving its orders holds up only transfers of its own memory, and once such a
// transfer has ended, only if it stopped in the middle of an order.
class Staging : public std::enable_shared_from_this<Staging> {
 public:
  // Runs on the staging's loop. It is dropped unanswered if the side has ended.
  using Done = absl::AnyInvocable<void(absl::StatusOr<driver::Window>)>;

  // `wake` asks for calls of Poll. It runs on `loop`.
  Staging(driver::Executor& loop, std::shared_ptr<ipc::SessionRing> ring, driver::Callback wake);

  // From any thread. Slots that hold the chunk's bytes; empty slots for them; and, for those,
  // moving the bytes to their place.
  void Fill(std::shared_ptr<Side> side, const driver::Chunk& chunk, Done done);
  void Reserve(std::shared_ptr<Side> side, const driver::Chunk& chunk, Done done);
  void Drain(driver::Window reserved, Done done);
  // From any thread. Drops the requests of sides that have ended, and withdraws their orders.
  void Purge();

  // The rest only on the loop. Poll says whether any order had been served.
  bool Poll();
  bool HasServedOrders() const;
  // The client is gone.
  void Close();

 private:
  enum Direction { kFromClient, kToClient };

  // Slots for one chunk. They go back when it is dropped.
  struct Lease {
    ~Lease();
    // Drops all that holds the transfer, and keeps the slots.
    void LetGo() {
      side = nullptr;
      done = nullptr;
    }

    std::shared_ptr<Staging> staging;
    // Null once all the orders that are left have been withdrawn.
    std::shared_ptr<Side> side;
    driver::Chunk chunk;
    Direction direction = kFromClient;
    absl::InlinedVector<uint32_t, 8> slots;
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

  void Request(Direction direction, std::shared_ptr<Side> side, const driver::Chunk& chunk,
               Done done);
  void Grant(Direction direction);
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
  // Taken from the back, so that the few slots in use stay in the cache.
  std::array<std::vector<uint32_t>, 2> free_;
  std::array<std::deque<std::shared_ptr<Lease>>, 2> waiting_;
  std::deque<Order> posted_;
  uint32_t served_ = 0;
  uint32_t published_ = 0;
  driver::Spans pieces_;
  bool closed_ = false;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TRANSFER_STAGING_H_
