#include "daemon/transfer/staging.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/base/futex.h"

namespace npulink::daemon {
namespace {

using ipc::kStagingSlotBytes;

// Each direction has 128 slots.
constexpr size_t kMaxLentSlots = 96;
constexpr size_t kBuffersPerChannel = 2;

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
  if (lent || !slots.empty()) {
    staging->ReturnSlots(direction, std::move(slots), lent ? SlotsFor(chunk) : 0);
  }
  if (buffer != nullptr) staging->ReturnBuffer(direction, channel);
}

void Staging::ReturnSlots(Direction direction, Slots slots, size_t lent) {
  loop_.Post([this, self = shared_from_this(), direction, slots = std::move(slots), lent] {
    free_[direction].insert(free_[direction].end(), slots.begin(), slots.end());
    lent_[direction] -= lent;
    Grant(direction);
  });
}

void Staging::ReturnBuffer(Direction direction, uint64_t channel) {
  loop_.Post([this, self = shared_from_this(), key = std::pair(direction, channel)] {
    if (closed_) return;
    Overflow& overflow = overflows_.at(key);
    --overflow.buffers;
    while (overflow.buffers < kBuffersPerChannel && !overflow.waiting.empty()) {
      std::shared_ptr<Lease> next = std::move(overflow.waiting.front());
      overflow.waiting.pop_front();
      Admit(std::move(next));
    }
    if (overflow.buffers == 0) overflows_.erase(key);
  });
}

void Staging::Load(std::shared_ptr<TransferEnd> end, const driver::Chunk& chunk, Done done) {
  Request(kFromClient, std::move(end), chunk, std::move(done));
}

void Staging::Reserve(std::shared_ptr<TransferEnd> end, const driver::Chunk& chunk, Done done) {
  Request(kToClient, std::move(end), chunk, std::move(done));
}

void Staging::Request(Direction direction, std::shared_ptr<TransferEnd> end,
                      const driver::Chunk& chunk, Done done) {
  auto lease = std::make_shared<Lease>();
  lease->staging = shared_from_this();
  lease->channel = end->channel();
  lease->end = std::move(end);
  lease->chunk = chunk;
  lease->direction = direction;
  lease->done = std::move(done);
  loop_.Post([this, lease = std::move(lease)] {
    if (!closed_) Admit(lease);
  });
}

void Staging::Admit(std::shared_ptr<Lease> lease) {
  size_t& lent = lent_[lease->direction];
  if (lent + SlotsFor(lease->chunk) <= kMaxLentSlots) {
    lent += SlotsFor(lease->chunk);
    lease->lent = true;
    return AwaitSlots(std::move(lease));
  }
  Overflow& overflow = overflows_[{lease->direction, lease->channel}];
  if (overflow.buffers == kBuffersPerChannel) return overflow.waiting.push_back(std::move(lease));
  ++overflow.buffers;
  lease->buffer = std::make_unique_for_overwrite<std::byte[]>(lease->chunk.length);
  lease->direction == kFromClient ? AwaitSlots(std::move(lease)) : Answer(lease);
}

void Staging::AwaitSlots(std::shared_ptr<Lease> lease) {
  const Direction direction = lease->direction;
  waiting_[direction].push_back(std::move(lease));
  Grant(direction);
}

void Staging::Store(driver::Window reserved, Done done) {
  loop_.Post([this, lease = std::static_pointer_cast<Lease>(std::move(reserved.hold)),
              done = std::move(done)]() mutable {
    if (closed_) return;
    lease->done = std::move(done);
    if (lease->buffer != nullptr) return AwaitSlots(std::move(lease));
    OrderAll(lease);
    Publish();
  });
}

void Staging::Purge(uint64_t channel) {
  loop_.Post([this, self = shared_from_this(), channel] {
    const auto has_ended = [](const std::shared_ptr<Lease>& lease) { return lease->end->ended(); };
    for (const Direction direction : {kFromClient, kToClient}) {
      if (const auto overflow = overflows_.find({direction, channel});
          overflow != overflows_.end()) {
        std::erase_if(overflow->second.waiting, has_ended);
      }
      std::erase_if(waiting_[direction], has_ended);
      Grant(direction);
    }
    for (Order& order : posted_) {
      if (!order.withdrawn && order.lease->end->ended()) Withdraw(order);
    }
  });
}

driver::Spans Staging::SpansOf(const Lease& lease) const {
  driver::Spans spans;
  for (uint32_t index = 0; index < lease.slots.size(); ++index) {
    spans.emplace_back(ring_->slots[lease.slots[index]].data(), BytesInSlot(lease.chunk, index));
  }
  return spans;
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
  overflows_.clear();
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
    if (direction == kToClient && lease->buffer == nullptr) {
      Answer(lease);
      continue;
    }
    if (direction == kToClient) {
      driver::CopySpans(SpansOf(*lease), driver::Spans{{lease->buffer.get(), lease->chunk.length}});
    }
    OrderAll(lease);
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
  if (left == 0 || lease.answer != ipc::OrderState::kServed || lease.end->ended()) {
    if (--lease.busy_slots == 0) return Answer(order.lease);
    if (lease.busy_slots == lease.withdrawn_slots) lease.LetGo();
    return;
  }
  const uint32_t slot = lease.slots[order.index];
  ipc::StagingOrder& shared = ring_->orders[slot];
  shared.slot_offset = order.slot_bytes_done;
  pieces_.clear();
  order.slot_bytes_done += lease.end->extents().Slice(
      lease.chunk.offset + uint64_t{order.index} * kStagingSlotBytes + order.slot_bytes_done, left,
      ipc::kStagingPieces, pieces_);
  shared.piece_count = pieces_.size();
  shared.deadline_ns = std::chrono::nanoseconds(lease.end->deadline().time_since_epoch()).count();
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
  if (lease->end->ended()) return;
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
  driver::Window window{SpansOf(*lease), lease->end->session().id, lease};
  if (lease->buffer != nullptr) {
    const driver::Spans buffer{{lease->buffer.get(), lease->chunk.length}};
    if (lease->direction == kFromClient) driver::CopySpans(buffer, window.spans);
    if (!lease->slots.empty()) ReturnSlots(lease->direction, lease->slots, 0);
    lease->slots.clear();
    window.spans = buffer;
  }
  done(std::move(window));
}

void Staging::Publish() {
  const uint32_t posted = served_ + posted_.size();
  if (std::exchange(published_, posted) == posted) return;
  ring_->orders_posted.store(posted);
  if (ring_->order_sleepers.load() != 0) base::FutexWakeAll(ring_->orders_posted);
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
