#include "daemon/transfer/mover.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"

namespace npulink::daemon {
namespace {

using driver::Chunk;
using driver::Window;

// A channel may have this many of the lane's largest chunks on their way, on each rail.
constexpr uint64_t kChunksInFlight = 8;
constexpr uint64_t kMinChunkBytes = 16 << 10;
// A source bears this many times a channel's credit. The destination spends its credit again when
// it ends a transfer or loses a rail, before the source has let go of the old reads.
constexpr uint64_t kCreditsBorne = 4;

constexpr std::chrono::milliseconds kStalledAfter{250};
constexpr std::chrono::milliseconds kLastWordPatience{500};
constexpr std::chrono::milliseconds kDrainCheckPeriod{1};

uint64_t FlowKey(const Side& side) {
  return side.conduit() != nullptr ? side.conduit()->channel : ~uint64_t{side.memory().owner};
}

}  // namespace

// A read of the other end, which counts against its channel until the lane has let go of it.
class Mover::OpenRead {
 public:
  OpenRead(std::shared_ptr<Side> side, const Chunk& chunk)
      : side_(std::move(side)), credit_(std::max<uint32_t>(chunk.length, kMinChunkBytes)) {
    side_->conduit()->open_reads += credit_;
  }
  OpenRead(const OpenRead&) = delete;
  OpenRead& operator=(const OpenRead&) = delete;
  ~OpenRead() { side_->conduit()->open_reads -= credit_; }

  // Makes the read, if there is one, last as long as the window.
  static Window Joined(std::shared_ptr<OpenRead> read, Window window) {
    if (read == nullptr) return window;
    read->hold_ = std::move(window.hold);
    window.hold = std::move(read);
    return window;
  }

 private:
  const std::shared_ptr<Side> side_;
  const uint32_t credit_;
  std::shared_ptr<void> hold_;
};

void Mover::Start(TransferRequest request) {
  Side& side = *request.side;
  const Action action = request.action;
  if (action == Action::kAwaitSignal && !side.revoked() &&
      side.memory().signals.Take(side.conduit()->handle, request.signal)) {
    return side.End(absl::OkStatus());
  }
  absl::Status refusal = PrepareRequest(request);
  if (!refusal.ok() || (action == Action::kCopy && side.extents().size() == 0)) {
    return side.End(std::move(refusal));
  }

  const uint64_t id = last_id_ += 2;
  Ask(id, request);
  const bool receives =
      action == Action::kPull || action == Action::kCopy || action == Action::kAwaitSignal;
  const Role role = receives ? Role::kDestination : Role::kSource;
  Transfer* transfer = Begin(role, id, std::move(request.side), request.timeout);
  if (transfer == nullptr) return;
  transfer->own = true;
  transfer->call = action == Action::kCall;
  transfer->push = action == Action::kPush;
  transfer->reply = std::move(request.call);
  if (action == Action::kAwaitSignal) {
    transfer->awaiting = *awaiting_.emplace(side.conduit()->channel, request.signal, id).first;
  }
}

void Mover::Ask(uint64_t id, TransferRequest& request) {
  MessageHeader header{
      .flags = request.flags, .transfer = id, .amount = request.side->extents().size()};
  switch (request.action) {
    case Action::kCopy:
      Begin(Role::kSource, id, request.local_source);
      return;
    case Action::kAwaitSignal:
      return;
    case Action::kPull:
      header.kind = MessageKind::kPull;
      break;
    case Action::kPush:
      header.kind = MessageKind::kPush;
      header.code = request.reduction;
      header.timeout_ms = request.timeout.count();
      break;
    case Action::kCheck:
      header.kind = MessageKind::kCheck;
      break;
    case Action::kSignal:
      header.kind = MessageKind::kSignal;
      header.amount = request.signal;
      break;
    case Action::kCall:
      header.kind = MessageKind::kCall;
      header.amount = Digest(*request.call, id);
      break;
  }
  header.channel = request.side->conduit()->remote_channel;
  if (request.action == Action::kCall) return Send(header, *request.call);
  if ((request.flags & ipc::Task::kChecksum) != 0) request.side->EnableChecksums();
  const absl::string_view body = EncodeRequest(request, header);
  Send(header, body);
}

void Mover::SetDeadline(Role role, uint64_t id, std::chrono::milliseconds limit) {
  Transfer& transfer = *Find(role, id);
  transfer.side->set_deadline(loop_.Now() + limit);
  transfer.deadline = loop_.After(limit, [this, role, id, limit] {
    const Transfer& late = *Find(role, id);
    const auto quiet = (loop_.Now() - late.last_progress) / std::chrono::milliseconds(1);
    std::string text =
        absl::StrCat("the transfer of ", late.side->extents().size(), " bytes ran past its ",
                     limit.count(), " ms; its last progress was ", quiet, " ms before");
    if (late.call) text = absl::StrCat("no answer came within ", limit.count(), " ms");
    if (late.awaiting) {
      text = absl::StrCat("signal ", std::get<1>(*late.awaiting), " was not raised within ",
                          limit.count(), " ms");
    }
    End(role, id, absl::DeadlineExceededError(text));
  });
}

Mover::Transfer* Mover::Find(Role role, uint64_t id) {
  const auto found = transfers(role).find(id);
  return found == transfers(role).end() ? nullptr : &found->second;
}

Mover::Transfer* Mover::Begin(Role role, uint64_t id, std::shared_ptr<Side> side,
                              std::chrono::milliseconds timeout) {
  const auto [entry, is_new] = transfers(role).try_emplace(id);
  if (!is_new) {
    side->End(absl::InternalError("the peer has used this transfer's id"));
    return nullptr;
  }
  Transfer& transfer = entry->second;
  transfer.side = std::move(side);
  transfer.last_progress = loop_.Now();
  Enter(role, id, transfer);
  if (timeout.count() != 0) SetDeadline(role, id, timeout);
  if (role == Role::kDestination && transfer.side->extents().size() > 0) {
    transfer.chunk_bytes = transfer.side->ChunkBytes(kMinChunkBytes, lane_.max_chunk_bytes());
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
    case MessageKind::kSignal:
      return OnSignal(*header);
    case MessageKind::kCall:
      return OnCall(*header, message);
    case MessageKind::kDigest:
      return OnDigest(*header, message);
    case MessageKind::kPush:
    case MessageKind::kCheck:
      return Admit(Role::kDestination, *header, message);
    case MessageKind::kSourceEnded:
      return OnOtherEnded(Role::kDestination, *header, message);
    case MessageKind::kDestinationEnded:
      return OnOtherEnded(Role::kSource, *header, message);
  }
}

void Mover::Admit(Role role, const MessageHeader& header, absl::string_view selection) {
  auto side = GrantRequest(find_conduit_(header.channel), header, selection);
  // On the lane to this daemon itself, the end that asks is here too.
  const bool is_source = role == Role::kSource;
  const Transfer* const asker =
      Find(is_source ? Role::kDestination : Role::kSource, header.transfer);
  if (side.ok() && asker != nullptr) {
    const absl::Status apart =
        is_source ? CheckApart(**side, *asker->side) : CheckApart(*asker->side, **side);
    if (!apart.ok()) side = apart;
  }
  if (!side.ok()) NoteRefusal(role, header, side.status());
  if (!side.ok() || header.amount == 0 || header.kind == MessageKind::kCheck) {
    return SendEnded(role, header.transfer, side.status());
  }
  Begin(role, header.transfer, *std::move(side), std::chrono::milliseconds(header.timeout_ms));
}

void Mover::OnDigest(const MessageHeader& header, absl::string_view body) {
  const Transfer* transfer = Find(Role::kDestination, header.transfer);
  if (transfer == nullptr || transfer->side->checksums() == nullptr) return;
  absl::Status result = Damaged("a chunk");
  uint64_t digest = 0;
  if (body.size() == sizeof(digest) && header.amount < transfer->asked &&
      header.amount % transfer->chunk_bytes == 0) {
    std::memcpy(&digest, body.data(), sizeof(digest));
    result = transfer->side->checksums()->NoteSent(header.amount, digest);
  }
  if (!result.ok() || transfer->complete()) End(Role::kDestination, header.transfer, result);
}

void Mover::OnOtherEnded(Role role, const MessageHeader& header, absl::string_view text) {
  const Transfer* transfer = Find(role, header.transfer);
  if (transfer == nullptr) {
    if (role == Role::kSource) OnDestinationFenced(header.transfer);
    return;
  }
  absl::Status result(static_cast<absl::StatusCode>(header.code), text);
  // Only the destination can know that every byte is in place.
  if (result.ok() && role == Role::kDestination && transfer->side->extents().size() > 0) {
    result = absl::InternalError("the source ended before the transfer was complete");
  }
  const bool guarded = transfer->call || transfer->side->checksums() != nullptr;
  if (guarded && header.amount != Digest(text, header.transfer + header.code)) {
    return End(role, header.transfer, Damaged("the other end's answer"));
  }
  if (transfer->IsPushedHere(role)) return EndPushedHere(header.transfer, result);
  if (transfer->reply != nullptr) transfer->reply->assign(text.data(), text.size());
  Drop(role, header.transfer, result);
}

uint64_t Mover::CreditFor(const Transfer& transfer, const Chunk& chunk) const {
  if (transfer.side->indirect()) return lane_.max_chunk_bytes();
  return std::max<uint64_t>(chunk.length, kMinChunkBytes);
}

uint64_t Mover::CreditOfChannel() const {
  return kChunksInFlight * lane_.width() * lane_.max_chunk_bytes();
}

void Mover::Pump(uint64_t flow_key) {
  Flow& flow = flows_.at(flow_key);
  while (!flow.turns.empty() && flow.credit < CreditOfChannel()) {
    const uint64_t id = flow.turns.front();
    flow.turns.pop_front();
    Transfer* transfer = Find(Role::kDestination, id);
    if (transfer == nullptr || FlowKey(*transfer->side) != flow_key) continue;
    const std::shared_ptr<Side>& side = transfer->side;
    const uint64_t left = side->extents().size() - transfer->asked;
    const Chunk chunk{id, transfer->asked,
                      static_cast<uint32_t>(std::min<uint64_t>(left, transfer->chunk_bytes))};
    if (left == 0) continue;
    if (left > chunk.length && !side->in_order()) flow.turns.push_back(id);
    transfer->asked += chunk.length;
    transfer->credit += CreditFor(*transfer, chunk);
    flow.credit += CreditFor(*transfer, chunk);
    if (side->extents().staged()) {
      side->memory().staging->Reserve(side, chunk, Then(Role::kDestination, chunk, &Mover::Read));
    } else if (side->bounced()) {
      Then(Role::kDestination, chunk, &Mover::Read)(side->EmptyBuffer(chunk));
    } else {
      Read(*transfer, chunk, Side::WindowOn(side, chunk));
    }
  }
  if (flow.credit == 0) flows_.erase(flow_key);
}

Staging::Done Mover::Then(Role role, const Chunk& chunk, Step step,
                          std::shared_ptr<OpenRead> read) {
  return [&loop = loop_, weak = weak_from_this(), role, chunk, step,
          read = std::move(read)](absl::StatusOr<Window> staged) mutable {
    if (staged.ok()) staged = OpenRead::Joined(std::move(read), *std::move(staged));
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
  // The lane to this daemon itself has no other end to mistrust.
  std::shared_ptr<OpenRead> read;
  if (side->conduit() != nullptr && side->conduit()->path.get() != side->memory().local_path) {
    read = std::make_shared<OpenRead>(side, chunk);
    if (side->conduit()->open_reads > kCreditsBorne * CreditOfChannel()) {
      return End(Role::kSource, chunk.transfer,
                 absl::ResourceExhaustedError("the destination has too many reads outstanding"));
    }
  }
  if (side->extents().staged()) {
    side->memory().staging->Fill(side, chunk,
                                 Then(Role::kSource, chunk, &Mover::Serve, std::move(read)));
  } else if (side->bounced()) {
    Side::FillBuffer(side, chunk, Then(Role::kSource, chunk, &Mover::Serve, std::move(read)));
  } else {
    Serve(*transfer, chunk, OpenRead::Joined(std::move(read), Side::WindowOn(side, chunk)));
  }
}

void Mover::Serve(Transfer& transfer, const Chunk& chunk, Window window) {
  transfer.served = true;
  Advance(Role::kSource, transfer, chunk.length);
  if (transfer.side->checksums() != nullptr) {
    const uint64_t digest = Checksums::Of(chunk, window);
    Send({.kind = MessageKind::kDigest, .transfer = chunk.transfer, .amount = chunk.offset},
         {reinterpret_cast<const char*>(&digest), sizeof(digest)});
  }
  lane_.Serve(chunk, std::move(window));
}

void Mover::OnArrived(const Chunk& chunk, Window window, const absl::Status& result) {
  Transfer* transfer = Find(Role::kDestination, chunk.transfer);
  if (transfer == nullptr) return;
  if (!result.ok()) return End(Role::kDestination, chunk.transfer, result);
  if (Checksums* checksums = transfer->side->checksums()) {
    const absl::Status verdict = checksums->NoteArrived(chunk, window);
    if (!verdict.ok()) return End(Role::kDestination, chunk.transfer, verdict);
  }
  if (transfer->side->bounced()) {
    return Side::DrainBuffer(transfer->side, chunk, std::move(window),
                             Then(Role::kDestination, chunk, &Mover::Land));
  }
  if (!transfer->side->extents().staged()) return Land(*transfer, chunk, std::move(window));
  transfer->side->memory().staging->Drain(std::move(window),
                                          Then(Role::kDestination, chunk, &Mover::Land));
}

void Mover::Land(Transfer& transfer, const Chunk& chunk, Window window) {
  if (const absl::Status failure = transfer.side->Absorb(chunk, window); !failure.ok()) {
    return End(Role::kDestination, chunk.transfer, failure);
  }
  window = {};
  Advance(Role::kDestination, transfer, chunk.length);
  transfer.landed += chunk.length;
  if (transfer.complete()) return End(Role::kDestination, chunk.transfer, absl::OkStatus());
  const uint64_t flow_key = FlowKey(*transfer.side);
  transfer.credit -= CreditFor(transfer, chunk);
  flows_.at(flow_key).credit -= CreditFor(transfer, chunk);
  if (transfer.side->in_order()) flows_.at(flow_key).turns.push_back(chunk.transfer);
  Pump(flow_key);
}

void Mover::End(Role role, uint64_t id, const absl::Status& result) {
  const Transfer& transfer = *Find(role, id);
  if (!result.ok() && transfer.IsPushedHere(role)) return EndPushedHere(id, result);
  if (transfer.push && transfer.served) AwaitDestination(id, *transfer.side);
  // To the other end of a hand-over, a channel that has gone here is a peer that is gone.
  const bool gone = !result.ok() && (transfer.call || transfer.side->serves_offer()) &&
                    transfer.side->conduit()->revoked();
  Drop(role, id, result);
  SendEnded(role, id, gone ? OtherEndGone() : result);
}

void Mover::Drop(Role role, uint64_t id, const absl::Status& result) {
  auto entry = transfers(role).extract(id);
  Transfer& transfer = entry.mapped();
  Side& side = *transfer.side;
  side.End(Settle(transfer, result));
  if (transfer.awaiting) awaiting_.erase(*transfer.awaiting);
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
  // The other end may have had all, and closed. Word of that, which comes by the control plane, can
  // overtake its word of success on the lane.
  std::set<uint64_t> lingering;
  for (const auto& [id, transfer] : transfers(Role::kSource)) {
    if (transfer.own && transfer.side->LostOnlyOtherEnd() && !transfer.linger) lingering.insert(id);
  }
  for (const uint64_t id : lingering) {
    Find(Role::kSource, id)->linger = loop_.After(kLastWordPatience, [this, id] {
      End(Role::kSource, id, Find(Role::kSource, id)->side->CheckHeld());
    });
  }
  EndWhere([](const Transfer& transfer) {
    const Side& side = *transfer.side;
    return transfer.linger && side.LostOnlyOtherEnd() ? absl::OkStatus() : side.CheckHeld();
  });
}

void Mover::Abort(const absl::Status& reason) {
  drains_.clear();
  for (auto& [key, flow] : flows_) flow.turns.clear();
  EndWhere([&reason](const Transfer&) { return reason; });
  unconfirmed_.clear();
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

void Mover::SendEnded(Role role, uint64_t id, const absl::Status& result, absl::string_view reply) {
  const auto code = static_cast<uint16_t>(result.code());
  const absl::string_view body = result.ok() ? reply : result.message();
  Send({.kind = role == Role::kSource ? MessageKind::kSourceEnded : MessageKind::kDestinationEnded,
        .code = code,
        .transfer = id,
        .amount = Digest(body, id + code)},
       body);
}

void Mover::Send(const MessageHeader& header, absl::string_view body) {
  EncodeMessage(header, body, outgoing_);
  lane_.Send(outgoing_);
  if (outgoing_.size() > kMinChunkBytes) std::string().swap(outgoing_);
}

}  // namespace npulink::daemon
