#include "driver/roce/chunk_reader.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "proto/base/status_macros.h"

namespace npulink::driver::roce {
namespace {

// This keeps a link and each of its queue pairs busy. What is posted can be neither overtaken nor
// withdrawn.
size_t MostRunningBytes(const QueuePair& pair) {
  return std::max<size_t>(2, pair.read_queues()) * kMaxChunkBytes;
}

}  // namespace

void ChunkReader::Ask(const Chunk& chunk, Window destination) {
  auto request = std::make_shared<Request>(Request{chunk, std::move(destination)});
  if (IsWorthLending(chunk, request->destination)) {
    request->leases = LeaseAll(directory_, nic_, request->destination.spans);
  }
  outbox_.Add({request->leases.empty() ? Record::Kind::kAskCopy : Record::Kind::kAsk, 0,
               chunk.transfer, chunk.offset, chunk.length});
  asked_[{chunk.transfer, chunk.offset}] = std::move(request);
}

void ChunkReader::Cancel(uint64_t transfer) {
  granted_.EraseIf([&](const auto& request) { return request->chunk.transfer == transfer; });
  auto entry = asked_.lower_bound({transfer, 0});
  for (; entry != asked_.end() && entry->first.first == transfer; entry = asked_.erase(entry)) {
    Request& request = *entry->second;
    request.cancelled = true;
    request.unposted = {};
    if (request.stage == Stage::kGranted) SayDone(request);
  }
}

bool ChunkReader::draining() const {
  return std::ranges::any_of(running_, [](const auto& request) { return request->cancelled; });
}

absl::Status ChunkReader::OnData(const Record& record, absl::string_view bytes) {
  const auto entry = asked_.find({record.transfer, record.offset});
  if (entry == asked_.end()) return absl::OkStatus();
  Request& request = *entry->second;
  if (request.stage == Stage::kAsked) {
    request.stage = Stage::kCopying;
    // The window goes back to the listener as it came.
    request.unfilled_spans = request.destination.spans;
    request.unfilled = absl::MakeSpan(request.unfilled_spans);
  }
  if (request.stage != Stage::kCopying || record.number != request.filled ||
      bytes.size() > request.chunk.length - request.filled) {
    return MalformedRecord();
  }
  CopySpans(request.unfilled, std::array{iovec{const_cast<char*>(bytes.data()), bytes.size()}});
  Consume(request.unfilled, bytes.size());
  request.filled += bytes.size();
  if (request.filled == request.chunk.length) Arrive(entry);
  return absl::OkStatus();
}

absl::Status ChunkReader::OnGrant(const Record& record, absl::string_view pieces) {
  const auto entry = asked_.find({record.transfer, record.offset});
  if (entry == asked_.end()) {
    SayDone({.chunk = {record.transfer, record.offset}, .grant = record.number});
    return absl::OkStatus();
  }
  Request& request = *entry->second;
  if (request.stage != Stage::kAsked || request.leases.empty()) return MalformedRecord();
  Piece piece{};
  auto lease = request.leases.begin();
  for (const Span& span : request.destination.spans) {
    if (!lease->Covers(span)) ++lease;
    for (size_t done = 0; done < span.iov_len;) {
      while (piece.length == 0) {
        if (pieces.size() < sizeof(piece)) return MalformedRecord();
        std::memcpy(&piece, pieces.data(), sizeof(piece));
        pieces.remove_prefix(sizeof(piece));
      }
      const uint32_t step = std::min<size_t>(piece.length, span.iov_len - done);
      const uint64_t to = reinterpret_cast<uintptr_t>(span.iov_base) + done;
      request.stretches.push_back({{to, step, lease->local_key}, piece.address, piece.key});
      piece.address += step;
      piece.length -= step;
      done += step;
    }
  }
  if (piece.length != 0) return MalformedRecord();
  request.stage = Stage::kGranted;
  request.grant = record.number;
  request.unposted = absl::MakeSpan(request.stretches);
  granted_.Push(request.destination.owner, entry->second);
  return absl::OkStatus();
}

absl::Status ChunkReader::PostReads(QueuePair& pair) {
  // These are each queue's bytes, or the most there are if it is full.
  std::array<size_t, QueuePair::kMostReadQueues> loads{};
  const auto post = [&](Request& request) {
    const uint64_t before = pair.posted(request.queue);
    if (!request.unposted.empty()) RETURN_IF_ERROR(pair.Read(request.queue, request.unposted));
    if (pair.posted(request.queue) != before)
      request.last_work_request = pair.posted(request.queue);
    size_t& load = loads[request.queue];
    load = request.unposted.empty() && load != SIZE_MAX ? load + request.chunk.length : SIZE_MAX;
    return absl::OkStatus();
  };
  for (const auto& request : running_) RETURN_IF_ERROR(post(*request));
  while (!granted_.empty() && running_bytes_ < MostRunningBytes(pair)) {
    const size_t* const least = std::min_element(loads.data(), loads.data() + pair.read_queues());
    if (*least == SIZE_MAX) break;
    Request& request = *running_.emplace_back(granted_.Pop());
    request.stage = Stage::kRunning;
    request.queue = least - loads.data();
    running_bytes_ += request.chunk.length;
    RETURN_IF_ERROR(post(request));
  }
  return absl::OkStatus();
}

void ChunkReader::Retire(const QueuePair& pair) {
  // They end in the order of their turns, or a fast queue's owner would get more than its share.
  for (; !running_.empty(); running_.pop_front()) {
    Request& request = *running_.front();
    if (!request.unposted.empty() || request.last_work_request > pair.completed(request.queue))
      return;
    request.stage = Stage::kRead;
    SayDone(request);
    running_bytes_ -= request.chunk.length;
  }
}

void ChunkReader::SayDone(const Request& request) {
  outbox_.Add(
      {Record::Kind::kDone, 0, request.chunk.transfer, request.chunk.offset, request.grant});
}

void ChunkReader::OnVerdict(const Record& record) {
  const auto entry = asked_.find({record.transfer, record.offset});
  if (entry == asked_.end()) return;
  if (entry->second->stage != Stage::kRead || entry->second->grant != record.number) return;
  if (record.kind == Record::Kind::kHeld) return Arrive(entry);
  asked_.erase(entry);
}

void ChunkReader::Arrive(Requests::iterator entry) {
  const std::shared_ptr<Request> request = std::move(asked_.extract(entry).mapped());
  request->leases.clear();
  listener_.OnArrived(request->chunk, std::move(request->destination), absl::OkStatus());
}

}  // namespace npulink::driver::roce
