#include "driver/roce/chunk_server.h"

#include <algorithm>
#include <array>
#include <utility>

namespace npulink::driver::roce {

void ChunkServer::MayLend(const Record& ask) {
  // Asks that are never served must not pile up. To forget one only costs a copy.
  constexpr size_t kMostRemembered = 1 << 16;
  if (lendable_.size() == kMostRemembered) lendable_.clear();
  lendable_.emplace(ask.transfer, ask.offset);
}

void ChunkServer::Serve(const Chunk& chunk, Window source) {
  const bool may_lend = lendable_.erase({chunk.transfer, chunk.offset}) > 0;
  Reply reply{chunk, std::move(source)};
  if (may_lend && IsWorthLending(chunk, reply.source)) {
    reply.leases = LeaseAll(directory_, nic_, reply.source.spans);
  }
  const uint64_t owner = reply.source.owner;
  replies_.Push(owner, std::move(reply));
}

void ChunkServer::Cancel(uint64_t transfer) {
  lendable_.erase(lendable_.lower_bound({transfer, 0}),
                  lendable_.upper_bound({transfer, UINT64_MAX}));
  replies_.EraseIf([&](const Reply& reply) { return reply.chunk.transfer == transfer; });
  if (copying_ && copying_->chunk.transfer == transfer) copying_.reset();
  for (auto& [number, grant] : grants_) {
    if (grant.chunk.transfer == transfer) grant.source = {.buffer = std::move(grant.source.buffer)};
  }
}

absl::Status ChunkServer::OnDone(const Record& done) {
  const auto grant = grants_.extract(done.number);
  if (grant.empty()) return MalformedRecord();
  Record verdict = done;
  verdict.kind =
      grant.mapped().source.hold != nullptr ? Record::Kind::kHeld : Record::Kind::kSpoiled;
  outbox_.Add(verdict);
  return absl::OkStatus();
}

size_t ChunkServer::Fill(absl::Span<char> packet) {
  absl::Span<char> room = packet;
  for (outbox_.Fill(room); room.size() > sizeof(Record); outbox_.Fill(room)) {
    if (copying_) {
      Copy(room);
    } else if (replies_.empty()) {
      break;
    } else if (Reply reply = replies_.Pop(); !reply.leases.empty()) {
      Grant(std::move(reply));
    } else {
      copying_ = std::move(reply);
      uncopied_ = absl::MakeSpan(copying_->source.spans);
      copied_ = 0;
    }
  }
  return packet.size() - room.size();
}

void ChunkServer::Grant(Reply reply) {
  std::vector<Piece> pieces;
  pieces.reserve(reply.source.spans.size());
  auto lease = reply.leases.begin();
  for (const Span& span : reply.source.spans) {
    if (!lease->Covers(span)) ++lease;
    pieces.push_back({reinterpret_cast<uintptr_t>(span.iov_base),
                      static_cast<uint32_t>(span.iov_len), lease->remote_key});
  }
  outbox_.Add({Record::Kind::kGrant, 0, reply.chunk.transfer, reply.chunk.offset, ++last_grant_},
              {reinterpret_cast<const char*>(pieces.data()), pieces.size() * sizeof(Piece)});
  grants_.emplace(last_grant_, std::move(reply));
}

void ChunkServer::Copy(absl::Span<char>& room) {
  const Chunk& chunk = copying_->chunk;
  const uint32_t step = std::min<size_t>(chunk.length - copied_, room.size() - sizeof(Record));
  Put(room, {Record::Kind::kData, step, chunk.transfer, chunk.offset, copied_});
  CopySpans(std::array{iovec{room.data(), step}}, uncopied_);
  room.remove_prefix(step);
  Consume(uncopied_, step);
  copied_ += step;
  if (copied_ == chunk.length) copying_.reset();
}

}  // namespace npulink::driver::roce
