// This part of the transfer engine moves bytes, chunk by chunk and within each channel's credit.

#include <algorithm>
#include <cstring>
#include <utility>

#include "daemon/transfer/transfer_engine.h"

namespace npulink::daemon {
namespace {

// A channel may have this many of the lane's largest chunks on their way, on each rail.
constexpr uint64_t kChunksInFlight = 8;
constexpr uint64_t kMinChunkBytes = 16 << 10;
// This keeps a chunk of tiny pieces from taking a long turn.
constexpr uint64_t kPiecesPerChunk = 4096;
// A source bears this many times a channel's credit. The destination spends its credit again when
// it ends a transfer or loses a rail, before the source has let go of the old reads.
constexpr uint64_t kCreditsBorne = 4;

uint64_t FlowKey(const TransferEnd& end) {
  return end.access() != nullptr ? end.channel() : ~uint64_t{end.session().id};
}

}  // namespace

// A read of the other end counts against its channel until the lane has let go of it.
class TransferEngine::OpenRead {
 public:
  OpenRead(std::shared_ptr<TransferEnd> end, const driver::Chunk& chunk)
      : end_(std::move(end)), credit_(std::max<uint32_t>(chunk.length, kMinChunkBytes)) {
    end_->access()->open_reads += credit_;
  }
  OpenRead(const OpenRead&) = delete;
  OpenRead& operator=(const OpenRead&) = delete;
  ~OpenRead() { end_->access()->open_reads -= credit_; }

  // Makes the read, if there is one, last as long as the window.
  static driver::Window Joined(std::shared_ptr<OpenRead> read, driver::Window window) {
    if (read == nullptr) return window;
    read->hold_ = std::move(window.hold);
    window.hold = std::move(read);
    return window;
  }

 private:
  const std::shared_ptr<TransferEnd> end_;
  const uint32_t credit_;
  std::shared_ptr<void> hold_;
};

uint64_t TransferEngine::CreditFor(const Transfer& transfer, const driver::Chunk& chunk) const {
  if (transfer.io->takes_buffers()) return lane_->max_chunk_bytes();
  return std::max<uint64_t>(chunk.length, kMinChunkBytes);
}

uint64_t TransferEngine::CreditOfChannel() const {
  return kChunksInFlight * lane_->width() * lane_->max_chunk_bytes();
}

void TransferEngine::BeginReading(uint64_t id, Transfer& transfer) {
  const Extents& extents = transfer.end->extents();
  const uint64_t most = std::min(lane_->max_chunk_bytes(), transfer.io->max_chunk_bytes());
  const uint64_t piece = std::min(most, extents.size() / extents.pieces());
  transfer.chunk_bytes = std::min(std::max(piece * kPiecesPerChunk, kMinChunkBytes), most);
  Flow& flow = flows_[FlowKey(*transfer.end)];
  transfer.turn = {-int64_t{transfer.end->priority()}, flow.asked + extents.size() - transfer.asked,
                   id};
  flow.turns.insert(transfer.turn);
  Pump(FlowKey(*transfer.end));
}

void TransferEngine::ReturnCredit(const Transfer& transfer) {
  if (transfer.credit == 0) return;
  flows_.at(FlowKey(*transfer.end)).credit -= transfer.credit;
  Pump(FlowKey(*transfer.end));
}

void TransferEngine::Pump(uint64_t flow_key) {
  Flow& flow = flows_.at(flow_key);
  while (!flow.turns.empty() && flow.credit < CreditOfChannel()) {
    auto turn = flow.turns.extract(flow.turns.begin());
    const uint64_t id = std::get<2>(turn.value());
    Transfer* transfer = Find(Role::kDestination, id);
    if (transfer == nullptr || FlowKey(*transfer->end) != flow_key) continue;
    const uint64_t left = transfer->end->extents().size() - transfer->asked;
    if (left == 0) continue;
    const driver::Chunk chunk{
        id, transfer->asked,
        static_cast<uint32_t>(std::min<uint64_t>(left, transfer->chunk_bytes))};
    if (left > chunk.length && !transfer->end->in_order()) flow.turns.insert(std::move(turn));
    flow.asked += chunk.length;
    transfer->asked += chunk.length;
    transfer->credit += CreditFor(*transfer, chunk);
    flow.credit += CreditFor(*transfer, chunk);
    if (auto window = transfer->io->Reserve(
            transfer->end, chunk, Then(Role::kDestination, chunk, &TransferEngine::Read))) {
      Read(*transfer, chunk, *std::move(window));
    }
  }
  if (flow.credit == 0) flows_.erase(flow_key);
}

ChunkIo::Done TransferEngine::Then(Role role, const driver::Chunk& chunk, Next next,
                                   std::shared_ptr<OpenRead> read) {
  return [&loop = loop_, weak = weak_from_this(), role, chunk, next,
          read = std::move(read)](absl::StatusOr<driver::Window> ready) mutable {
    if (ready.ok()) ready = OpenRead::Joined(std::move(read), *std::move(ready));
    loop.Post([weak, role, chunk, next, window = std::move(ready)]() mutable {
      const std::shared_ptr<TransferEngine> self = weak.lock();
      Transfer* transfer = self != nullptr ? self->Find(role, chunk.transfer) : nullptr;
      if (transfer == nullptr) return;
      if (!window.ok()) return self->End(role, chunk.transfer, window.status());
      (*self.*next)(*transfer, chunk, *std::move(window));
    });
  };
}

void TransferEngine::Read(Transfer& /*transfer*/, const driver::Chunk& chunk,
                          driver::Window window) {
  lane_->Read(chunk, std::move(window));
}

void TransferEngine::OnRead(const driver::Chunk& chunk) {
  Transfer* transfer = Find(Role::kSource, chunk.transfer);
  if (transfer == nullptr) return;
  const std::shared_ptr<TransferEnd>& end = transfer->end;
  const uint64_t size = end->extents().size();
  if (chunk.length == 0 || chunk.length > lane_->max_chunk_bytes() || chunk.length > size ||
      chunk.offset > size - chunk.length) {
    return End(Role::kSource, chunk.transfer,
               absl::InternalError("the destination asked for bytes outside the transfer"));
  }
  std::shared_ptr<OpenRead> read;
  if (end->access() != nullptr) {
    read = std::make_shared<OpenRead>(end, chunk);
    if (end->access()->open_reads > kCreditsBorne * CreditOfChannel()) {
      return End(Role::kSource, chunk.transfer,
                 absl::ResourceExhaustedError("the destination has too many reads outstanding"));
    }
  }
  if (auto window = transfer->io->Load(end, chunk,
                                       Then(Role::kSource, chunk, &TransferEngine::Serve, read))) {
    Serve(*transfer, chunk, OpenRead::Joined(std::move(read), *std::move(window)));
  }
}

void TransferEngine::Serve(Transfer& transfer, const driver::Chunk& chunk, driver::Window window) {
  transfer.served = true;
  Advance(Role::kSource, transfer, chunk.length);
  if (transfer.end->checksums() != nullptr) {
    const uint64_t digest = Checksums::Of(chunk, window);
    Send({.kind = MessageKind::kDigest, .transfer = chunk.transfer, .amount = chunk.offset},
         {reinterpret_cast<const char*>(&digest), sizeof(digest)});
  }
  lane_->Serve(chunk, std::move(window));
}

void TransferEngine::OnArrived(const driver::Chunk& chunk, driver::Window window,
                               const absl::Status& result) {
  Transfer* transfer = Find(Role::kDestination, chunk.transfer);
  if (transfer == nullptr) return;
  if (!result.ok()) return End(Role::kDestination, chunk.transfer, result);
  if (Checksums* checksums = transfer->end->checksums()) {
    const absl::Status verdict = checksums->NoteArrived(chunk, window);
    if (!verdict.ok()) return End(Role::kDestination, chunk.transfer, verdict);
  }
  if (auto stored = transfer->io->Store(transfer->end, chunk, std::move(window),
                                        Then(Role::kDestination, chunk, &TransferEngine::Land))) {
    Land(*transfer, chunk, *std::move(stored));
  }
}

void TransferEngine::Land(Transfer& transfer, const driver::Chunk& chunk, driver::Window window) {
  window = {};
  Advance(Role::kDestination, transfer, chunk.length);
  transfer.landed += chunk.length;
  if (transfer.complete()) return End(Role::kDestination, chunk.transfer, absl::OkStatus());
  const uint64_t flow_key = FlowKey(*transfer.end);
  transfer.credit -= CreditFor(transfer, chunk);
  flows_.at(flow_key).credit -= CreditFor(transfer, chunk);
  if (transfer.end->in_order()) flows_.at(flow_key).turns.insert(transfer.turn);
  Pump(flow_key);
}

void TransferEngine::OnDigest(const MessageHeader& header, absl::string_view body) {
  const Transfer* transfer = Find(Role::kDestination, header.transfer);
  if (transfer == nullptr || transfer->end->checksums() == nullptr) return;
  absl::Status result = Damaged("a chunk");
  uint64_t digest = 0;
  if (body.size() == sizeof(digest) && header.amount < transfer->asked &&
      header.amount % transfer->chunk_bytes == 0) {
    std::memcpy(&digest, body.data(), sizeof(digest));
    result = transfer->end->checksums()->NoteSent(header.amount, digest);
  }
  if (!result.ok() || transfer->complete()) End(Role::kDestination, header.transfer, result);
}

}  // namespace npulink::daemon
