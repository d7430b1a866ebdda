#include "daemon/transfer/mover.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/ipc/status_macros.h"

namespace npulink::daemon {
namespace {

using driver::Chunk;
using driver::Window;

// A channel may have this many of the lane's largest chunks on their way.
constexpr uint64_t kChunksInFlight = 8;
constexpr uint64_t kMinChunkBytes = 16 << 10;
// Keeps a chunk of tiny pieces from taking a long turn.
constexpr uint64_t kPiecesPerChunk = 4096;

constexpr std::chrono::milliseconds kStalledAfter{250};
constexpr std::chrono::milliseconds kDrainCheckPeriod{1};

uint64_t FlowKey(const Side& side) {
  return side.conduit() != nullptr ? side.conduit()->channel : ~uint64_t{side.memory().owner};
}

uint32_t ChunkBytes(const Extents& extents, uint32_t lane_limit) {
  const uint64_t limit =
      extents.staged() ? std::min(lane_limit, ipc::kStagingSlotBytes) : lane_limit;
  const uint64_t piece = std::min(limit, extents.size() / std::max<uint64_t>(extents.pieces(), 1));
  return std::min(std::max(piece * kPiecesPerChunk, kMinChunkBytes), limit);
}

Window WindowOn(const std::shared_ptr<Side>& side, const Chunk& chunk) {
  Window window{.owner = side->memory().owner, .hold = side};
  const Extents& extents = side->extents();
  window.spans.reserve(chunk.length / (extents.size() / extents.pieces()) + 2);
  extents.Slice(chunk.offset, chunk.length, SIZE_MAX, window.spans);
  return window;
}

absl::Status CheckSizes(uint64_t source, uint64_t destination) {
  if (source == destination) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the source has ", source, " bytes, and the destination ", destination));
}

absl::Status CheckStart(const TransferRequest& request) {
  const Side& side = *request.side;
  RETURN_IF_ERROR(side.CheckHeld());
  if (request.local_source != nullptr) {
    RETURN_IF_ERROR(request.local_source->CheckHeld());
    return CheckSizes(request.local_source->extents().size(), side.extents().size());
  }
  if (side.conduit()->unlinks > 0)
    return absl::FailedPreconditionError("the link is being unlinked");
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Side>> Grant(Role role, std::shared_ptr<Conduit> conduit,
                                            absl::string_view selection, uint64_t bytes) {
  if (conduit == nullptr) return absl::AbortedError("the other end of the link is gone");
  std::vector<uint64_t> words(selection.size() / sizeof(uint64_t));
  std::copy_n(selection.data(), words.size() * sizeof(uint64_t),
              reinterpret_cast<char*>(words.data()));
  std::shared_ptr<ClientMemory> memory = conduit->memory;
  ASSIGN_OR_RETURN(Extents extents, memory->space.Resolve(
                                        words, {.endpoint = conduit->endpoint, .whose = "remote"}));
  RETURN_IF_ERROR(role == Role::kSource ? CheckSizes(extents.size(), bytes)
                                        : CheckSizes(bytes, extents.size()));
  auto side = std::make_shared<Side>(std::move(extents), std::move(memory), std::move(conduit));
  RETURN_IF_ERROR(side->CheckHeld());
  return side;
}

}  // namespace

Mover::Mover(driver::Executor& loop, driver::Lane& lane, bool dials, FindConduit find_conduit)
    : loop_(loop), lane_(lane), find_conduit_(std::move(find_conduit)), last_id_(dials ? 1 : 0) {}

void Mover::Start(TransferRequest request) {
  if (absl::Status refusal = CheckStart(request); !refusal.ok()) {
    return request.side->End(std::move(refusal));
  }
  const Role role = request.role;
  const uint64_t id = last_id_ += 2;
  const uint64_t bytes = request.side->extents().size();
  if (request.local_source == nullptr) {
    const std::vector<uint64_t>& words = request.remote_selection;
    Send({.kind = role == Role::kDestination ? MessageKind::kPull : MessageKind::kPush,
          .transfer = id,
          .channel = request.side->conduit()->remote_channel,
          .bytes = bytes},
         {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint64_t)});
  } else if (bytes == 0) {
    return request.side->End(absl::OkStatus());
  } else {
    Begin(Role::kSource, id, std::move(request.local_source));
  }

  Transfer* transfer = Begin(role, id, std::move(request.side));
  if (transfer == nullptr) return;
  transfer->own = true;
  if (request.timeout.count() == 0) return;
  transfer->deadline =
      loop_.After(request.timeout, [this, role, id, bytes, limit = request.timeout] {
        const Transfer& late = *Find(role, id);
        const auto quiet = (loop_.Now() - late.last_progress) / std::chrono::milliseconds(1);
        End(role, id,
            absl::DeadlineExceededError(
                absl::StrCat("the transfer of ", bytes, " bytes ran past its ", limit.count(),
                             " ms; its last progress was ", quiet, " ms before")));
      });
}

Mover::Transfer* Mover::Find(Role role, uint64_t id) {
  const auto found = transfers(role).find(id);
  return found == transfers(role).end() ? nullptr : &found->second;
}

Mover::Transfer* Mover::Begin(Role role, uint64_t id, std::shared_ptr<Side> side) {
  const auto [entry, is_new] = transfers(role).try_emplace(id);
  if (!is_new) {
    side->End(absl::InternalError("the peer has used this transfer's id"));
    return nullptr;
  }
  Transfer& transfer = entry->second;
  transfer.side = std::move(side);
  transfer.last_progress = loop_.Now();
  if (role == Role::kDestination && transfer.side->extents().size() > 0) {
    transfer.chunk_bytes = ChunkBytes(transfer.side->extents(), lane_.max_chunk_bytes());
    const uint64_t flow_key = FlowKey(*transfer.side);
    flows_[flow_key].turns.push_back(id);
    Pump(flow_key);
  }
  return &transfer;
}

void Mover::OnMessage(absl::string_view message) {
  const std::optional<MessageHeader> header = TakeHeader(message);
  if (!header) return;
  switch (header->kind) {
    case MessageKind::kPull:
      return Admit(Role::kSource, *header, message);
    case MessageKind::kPush:
      return Admit(Role::kDestination, *header, message);
    case MessageKind::kSourceEnded:
      return OnOtherEnded(Role::kDestination, *header, message);
    case MessageKind::kDestinationEnded:
      return OnOtherEnded(Role::kSource, *header, message);
  }
}

void Mover::Admit(Role role, const MessageHeader& header, absl::string_view selection) {
  auto side = Grant(role, find_conduit_(header.channel), selection, header.bytes);
  if (!side.ok() || header.bytes == 0) return SendEnded(role, header.transfer, side.status());
  Begin(role, header.transfer, *std::move(side));
}

void Mover::OnOtherEnded(Role role, const MessageHeader& header, absl::string_view text) {
  const Transfer* transfer = Find(role, header.transfer);
  if (transfer == nullptr) return;
  absl::Status result(static_cast<absl::StatusCode>(header.code), text);
  // Only the destination can know that every byte is in place.
  if (result.ok() && role == Role::kDestination && transfer->side->extents().size() > 0) {
    result = absl::InternalError("the source ended before the transfer was complete");
  }
  Drop(role, header.transfer, result);
}

uint64_t Mover::CreditFor(const Transfer& transfer, const Chunk& chunk) const {
  // However short, a staged chunk takes one of the session's few slots.
  if (transfer.side->extents().staged()) return lane_.max_chunk_bytes();
  return std::max<uint64_t>(chunk.length, kMinChunkBytes);
}

void Mover::Pump(uint64_t flow_key) {
  Flow& flow = flows_.at(flow_key);
  while (!flow.turns.empty() && flow.credit < kChunksInFlight * lane_.max_chunk_bytes()) {
    const uint64_t id = flow.turns.front();
    flow.turns.pop_front();
    Transfer* transfer = Find(Role::kDestination, id);
    if (transfer == nullptr || FlowKey(*transfer->side) != flow_key) continue;
    const std::shared_ptr<Side>& side = transfer->side;
    const uint64_t left = side->extents().size() - transfer->asked;
    const Chunk chunk{id, transfer->asked,
                      static_cast<uint32_t>(std::min<uint64_t>(left, transfer->chunk_bytes))};
    if (left == 0) continue;
    if (left > chunk.length) flow.turns.push_back(id);
    transfer->asked += chunk.length;
    transfer->credit += CreditFor(*transfer, chunk);
    flow.credit += CreditFor(*transfer, chunk);
    if (side->extents().staged()) {
      side->memory().staging->Reserve(side, chunk, Then(Role::kDestination, chunk, &Mover::Read));
    } else {
      Read(*transfer, chunk, WindowOn(side, chunk));
    }
  }
  if (flow.credit == 0) flows_.erase(flow_key);
}

Staging::Done Mover::Then(Role role, const Chunk& chunk, Step step) {
  return
      [&loop = loop_, weak = weak_from_this(), role, chunk, step](absl::StatusOr<Window> staged) {
        loop.Post([weak, role, chunk, step, window = std::move(staged)]() mutable {
          const std::shared_ptr<Mover> self = weak.lock();
          Transfer* transfer = self != nullptr ? self->Find(role, chunk.transfer) : nullptr;
          if (transfer == nullptr) return;
          if (!window.ok()) return self->End(role, chunk.transfer, window.status());
          (*self.*step)(*transfer, chunk, *std::move(window));
        });
      };
}

void Mover::Read(Transfer& /*transfer*/, const Chunk& chunk, Window window) {
  lane_.Read(chunk, std::move(window));
}

void Mover::OnRead(const Chunk& chunk) {
  Transfer* transfer = Find(Role::kSource, chunk.transfer);
  if (transfer == nullptr) return;
  const std::shared_ptr<Side>& side = transfer->side;
  const uint64_t size = side->extents().size();
  if (chunk.length == 0 || chunk.length > lane_.max_chunk_bytes() || chunk.length > size ||
      chunk.offset > size - chunk.length) {
    return End(Role::kSource, chunk.transfer,
               absl::InternalError("the destination asked for bytes outside the transfer"));
  }
  if (side->extents().staged()) {
    side->memory().staging->Fill(side, chunk, Then(Role::kSource, chunk, &Mover::Serve));
  } else {
    Serve(*transfer, chunk, WindowOn(side, chunk));
  }
}

void Mover::Serve(Transfer& transfer, const Chunk& chunk, Window window) {
  transfer.last_progress = loop_.Now();
  if (Conduit* conduit = transfer.side->conduit()) conduit->bytes_sent += chunk.length;
  lane_.Serve(chunk, std::move(window));
}

void Mover::OnArrived(const Chunk& chunk, Window window, const absl::Status& result) {
  Transfer* transfer = Find(Role::kDestination, chunk.transfer);
  if (transfer == nullptr) return;
  if (!result.ok()) return End(Role::kDestination, chunk.transfer, result);
  if (!transfer->side->extents().staged()) return Land(*transfer, chunk, std::move(window));
  transfer->side->memory().staging->Drain(std::move(window),
                                          Then(Role::kDestination, chunk, &Mover::Land));
}

void Mover::Land(Transfer& transfer, const Chunk& chunk, Window window) {
  window = {};
  if (Conduit* conduit = transfer.side->conduit()) conduit->bytes_received += chunk.length;
  transfer.landed += chunk.length;
  if (transfer.landed == transfer.side->extents().size()) {
    return End(Role::kDestination, chunk.transfer, absl::OkStatus());
  }
  transfer.last_progress = loop_.Now();
  const uint64_t flow_key = FlowKey(*transfer.side);
  transfer.credit -= CreditFor(transfer, chunk);
  flows_.at(flow_key).credit -= CreditFor(transfer, chunk);
  Pump(flow_key);
}

void Mover::End(Role role, uint64_t id, const absl::Status& result) {
  Drop(role, id, result);
  SendEnded(role, id, result);
}

void Mover::Drop(Role role, uint64_t id, const absl::Status& result) {
  const auto entry = transfers(role).extract(id);
  const Transfer& transfer = entry.mapped();
  Side& side = *transfer.side;
  side.End(result);
  role == Role::kSource ? lane_.CancelServes(id) : lane_.CancelReads(id);
  if (!result.ok() && side.extents().staged()) side.memory().staging->Purge();
  if (transfer.credit == 0) return;
  flows_.at(FlowKey(side)).credit -= transfer.credit;
  Pump(FlowKey(side));
}

template <typename Verdict>
void Mover::EndWhere(Verdict verdict) {
  for (const Role role : {Role::kSource, Role::kDestination}) {
    // Sorted, so that a run does not depend on the order of a hash table.
    std::map<uint64_t, absl::Status> doomed;
    for (const auto& [id, transfer] : transfers(role)) {
      if (absl::Status reason = verdict(transfer); !reason.ok()) doomed[id] = std::move(reason);
    }
    for (const auto& [id, reason] : doomed) End(role, id, reason);
  }
}

void Mover::Sweep() {
  EndWhere([](const Transfer& transfer) { return transfer.side->CheckHeld(); });
}

void Mover::Abort(const absl::Status& reason) {
  drains_.clear();
  for (auto& [key, flow] : flows_) flow.turns.clear();
  EndWhere([&reason](const Transfer&) { return reason; });
}

void Mover::Drain(uint64_t channel, driver::Clock::time_point deadline, const Fence& fence) {
  const driver::Clock::time_point now = loop_.Now();
  bool running = false;
  EndWhere([&](const Transfer& transfer) {
    if (!transfer.own || FlowKey(*transfer.side) != channel) return absl::OkStatus();
    if (now >= deadline || now - transfer.last_progress >= kStalledAfter) {
      return absl::CancelledError("the link was unlinked under it");
    }
    running = true;
    return absl::OkStatus();
  });
  if (!running) return;
  const uint64_t key = ++last_drain_;
  drains_[key] = loop_.After(kDrainCheckPeriod, [this, key, channel, deadline, fence] {
    drains_.erase(key);
    Drain(channel, deadline, fence);
  });
}

void Mover::SendEnded(Role role, uint64_t id, const absl::Status& result) {
  Send({.kind = role == Role::kSource ? MessageKind::kSourceEnded : MessageKind::kDestinationEnded,
        .code = static_cast<uint32_t>(result.code()),
        .transfer = id},
       result.message());
}

void Mover::Send(const MessageHeader& header, absl::string_view body) {
  EncodeMessage(header, body, outgoing_);
  lane_.Send(outgoing_);
  if (outgoing_.size() > kMinChunkBytes) std::string().swap(outgoing_);
}

}  // namespace npulink::daemon
