#include "daemon/transfer/staging.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/ipc/futex.h"

namespace npulink::daemon {
namespace {

using ipc::kStagingSlotBytes;

uint32_t SlotsFor(const driver::Chunk& chunk) {
  return (chunk.length + kStagingSlotBytes - 1) / kStagingSlotBytes;
}

uint32_t BytesInSlot(const driver::Chunk& chunk, uint32_t index) {
  return std::min(kStagingSlotBytes, chunk.length - index * kStagingSlotBytes);
}

}  // namespace

Staging::Staging(driver::Executor& loop, std::shared_ptr<ipc::SessionRing> ring,
                 driver::Callback wake)
    : loop_(loop), ring_(std::move(ring)), wake_(std::move(wake)) {
  published_ = served_ = ring_->orders_served.load();
  for (uint32_t slot = ipc::kStagingSlots; slot-- > 0;) {
    free_[ipc::IsFilledByClient(slot) ? kFromClient : kToClient].push_back(slot);
  }
}

Staging::Lease::~Lease() {
  if (slots.empty()) return;
  driver::Executor& loop = staging->loop_;
  loop.Post([self = std::move(staging), to = direction, returned = std::move(slots)] {
    self->free_[to].insert(self->free_[to].end(), returned.begin(), returned.end());
    self->Grant(to);
  });
}

void Staging::Fill(std::shared_ptr<Side> side, const driver::Chunk& chunk, Done done) {
  Request(kFromClient, std::move(side), chunk, std::move(done));
}

void Staging::Reserve(std::shared_ptr<Side> side, const driver::Chunk& chunk, Done done) {
  Request(kToClient, std::move(side), chunk, std::move(done));
}

void Staging::Request(Direction direction, std::shared_ptr<Side> side, const driver::Chunk& chunk,
                      Done done) {
  auto lease = std::make_shared<Lease>();
  lease->staging = shared_from_this();
  lease->side = std::move(side);
  lease->chunk = chunk;
  lease->direction = direction;
  lease->done = std::move(done);
  loop_.Post([this, direction, lease = std::move(lease)] {
    if (closed_) return;
    waiting_[direction].push_back(lease);
    Grant(direction);
  });
}

void Staging::Drain(driver::Window reserved, Done done) {
  loop_.Post([this, lease = std::static_pointer_cast<Lease>(std::move(reserved.hold)),
              done = std::move(done)]() mutable {
    if (closed_) return;
    lease->done = std::move(done);
    OrderAll(lease);
    Publish();
  });
}

void Staging::Purge() {
  loop_.Post([self = shared_from_this()] {
    for (const Direction direction : {kFromClient, kToClient}) {
      std::erase_if(self->waiting_[direction],
                    [](const std::shared_ptr<Lease>& lease) { return lease->side->ended(); });
      self->Grant(direction);
    }
    for (Order& order : self->posted_) {
      if (!order.withdrawn && order.lease->side->ended()) self->Withdraw(order);
    }
  });
}

void Staging::Withdraw(Order& order) {
  auto posted = ipc::OrderState::kPosted;
  if (!StateOf(order).compare_exchange_strong(posted, ipc::OrderState::kWithdrawn)) return;
  order.withdrawn = true;
  Lease& lease = *order.lease;
  // The slots stay taken until the client has passed their orders.
  if (++lease.withdrawn_slots == lease.busy_slots) lease.LetGo();
}

void Staging::Close() {
  closed_ = true;
  wake_ = nullptr;
  waiting_ = {};
  posted_.clear();
}

void Staging::Grant(Direction direction) {
  if (closed_) return;
  auto& waiting = waiting_[direction];
  std::vector<uint32_t>& free = free_[direction];
  while (!waiting.empty() && SlotsFor(waiting.front()->chunk) <= free.size()) {
    const std::shared_ptr<Lease> lease = std::move(waiting.front());
    waiting.pop_front();
    const size_t kept = free.size() - SlotsFor(lease->chunk);
    lease->slots.assign(free.begin() + static_cast<ptrdiff_t>(kept), free.end());
    free.resize(kept);
    direction == kFromClient ? OrderAll(lease) : Answer(lease);
  }
  Publish();
}

void Staging::OrderAll(const std::shared_ptr<Lease>& lease) {
  lease->busy_slots = lease->slots.size();
  for (uint32_t index = 0; index < lease->slots.size(); ++index) Continue({lease, index});
}

void Staging::Continue(Order order) {
  Lease& lease = *order.lease;
  const uint32_t left = BytesInSlot(lease.chunk, order.index) - order.slot_bytes_done;
  if (left == 0 || lease.answer != ipc::OrderState::kServed || lease.side->ended()) {
    if (--lease.busy_slots == 0) return Answer(order.lease);
    if (lease.busy_slots == lease.withdrawn_slots) lease.LetGo();
    return;
  }
  const uint32_t slot = lease.slots[order.index];
  ipc::StagingOrder& shared = ring_->orders[slot];
  shared.slot_offset = order.slot_bytes_done;
  pieces_.clear();
  order.slot_bytes_done += lease.side->extents().Slice(
      lease.chunk.offset + uint64_t{order.index} * kStagingSlotBytes + order.slot_bytes_done, left,
      ipc::kStagingPieces, pieces_);
  shared.piece_count = pieces_.size();
  shared.deadline_ns = std::chrono::nanoseconds(lease.side->deadline().time_since_epoch()).count();
  shared.state.store(ipc::OrderState::kPosted, std::memory_order_relaxed);
  std::ranges::transform(pieces_, shared.pieces.begin(), [](const iovec& piece) {
    return ipc::StagingOrder::Piece{reinterpret_cast<uintptr_t>(piece.iov_base), piece.iov_len};
  });
  const uint32_t number = served_ + posted_.size();
  ring_->order_queue[number % ipc::kStagingSlots].store(slot, std::memory_order_relaxed);
  posted_.push_back(std::move(order));
}

void Staging::Answer(const std::shared_ptr<Lease>& lease) {
  Done done = std::exchange(lease->done, nullptr);
  if (lease->side->ended()) return;
  if (lease->answer == ipc::OrderState::kLate) return;  // The transfer's own timer ends it.
  if (lease->answer == ipc::OrderState::kUnmapped) {
    return done(absl::CancelledError(absl::StrCat(
        "the ", lease->direction == kFromClient ? "source" : "destination",
        "'s memory was unmapped, truncated or protected while it was registered; its owner must "
        "unregister it first")));
  }
  if (lease->answer != ipc::OrderState::kServed) {
    return done(absl::CancelledError("the memory was unregistered under it"));
  }
  driver::Window window{.owner = lease->side->memory().owner, .hold = lease};
  for (uint32_t index = 0; index < lease->slots.size(); ++index) {
    window.spans.push_back(
        {ring_->slots[lease->slots[index]].data(), BytesInSlot(lease->chunk, index)});
  }
  done(std::move(window));
}

void Staging::Publish() {
  const uint32_t posted = served_ + posted_.size();
  if (std::exchange(published_, posted) == posted) return;
  ring_->orders_posted.store(posted);
  if (ring_->order_sleepers.load() != 0) ipc::FutexWakeAll(ring_->orders_posted);
  wake_();
}

bool Staging::HasServedOrders() const {
  return !posted_.empty() && ring_->orders_served.load() != served_;
}

bool Staging::Poll() {
  if (!HasServedOrders()) return false;
  for (size_t count = std::min<size_t>(ring_->orders_served.load() - served_, posted_.size());
       count > 0; --count) {
    Order order = std::move(posted_.front());
    posted_.pop_front();
    ++served_;
    Lease& lease = *order.lease;
    if (order.withdrawn) {
      --lease.withdrawn_slots;
      --lease.busy_slots;
      continue;
    }
    if (lease.answer == ipc::OrderState::kServed) lease.answer = StateOf(order).load();
    Continue(std::move(order));
  }
  Publish();
  return true;
}

}  // namespace npulink::daemon
