#include "daemon/transfer/transfer_engine.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"
#include "proto/ipc/ring.h"

namespace npulink::daemon {
namespace {

constexpr std::chrono::milliseconds kStalledAfter{250};
constexpr std::chrono::milliseconds kLastWordPatience{500};
constexpr std::chrono::milliseconds kUnlinkCheckPeriod{1};
constexpr size_t kKeptMessageBytes = 16 << 10;

}  // namespace

TransferEngine::TransferEngine(driver::Executor& loop, bool dials, FindChannel find_channel,
                               LaneStats stats, Events events)
    : loop_(loop),
      find_channel_(std::move(find_channel)),
      lane_stats_(std::move(stats)),
      events_(std::move(events)),
      last_id_(lane_stats_.FirstTransferId(dials)) {}

absl::Status TransferEngine::Open(MakeLane make_lane) {
  absl::StatusOr<std::unique_ptr<driver::Lane>> lane = make_lane(*this);
  if (!lane.ok()) {
    OnDown(lane.status());
    return lane.status();
  }
  lane_ = *std::move(lane);
  OnDescription(lane_->Describe());
  return absl::OkStatus();
}

void TransferEngine::Start(TransferRequest request) {
  TransferEnd& end = *request.end;
  const Action action = request.action;
  if (action == Action::kAwaitSignal && !end.revoked() &&
      end.session().signals.Take(end.access()->handle, request.signal)) {
    return end.End(absl::OkStatus());
  }
  absl::Status refusal = PrepareRequest(request);
  if (!refusal.ok() || (action == Action::kCopy && end.extents().size() == 0)) {
    return end.End(std::move(refusal));
  }

  const uint64_t id = last_id_ += 2;
  Ask(id, request);
  const bool receives =
      action == Action::kPull || action == Action::kCopy || action == Action::kAwaitSignal;
  const Role role = receives ? Role::kDestination : Role::kSource;
  Transfer* transfer = Begin(role, id, std::move(request.end), request.timeout);
  if (transfer == nullptr) return;
  transfer->own = true;
  transfer->call = action == Action::kCall;
  transfer->push = action == Action::kPush;
  transfer->on_reply = std::move(request.on_reply);
  if (action == Action::kAwaitSignal) {
    transfer->awaiting = *awaiting_.emplace(end.channel(), request.signal, id).first;
  }
}

void TransferEngine::Ask(uint64_t id, TransferRequest& request) {
  MessageHeader header{.flags = request.flags,
                       .transfer = id,
                       .amount = request.end->extents().size(),
                       .claim = request.claim};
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
      header.amount = Digest(request.call, id);
      break;
  }
  header.channel = request.end->access()->remote_channel;
  if (request.action == Action::kCall) return Send(header, request.call);
  if ((request.flags & ipc::Task::kChecksum) != 0) request.end->EnableChecksums();
  const absl::string_view body = EncodeRequest(request, header);
  Send(header, body);
}

TransferEngine::Transfer* TransferEngine::Find(Role role, uint64_t id) {
  const auto found = transfers(role).find(id);
  return found == transfers(role).end() ? nullptr : &found->second;
}

std::vector<TransferEngine::Key> TransferEngine::TransfersOf(
    uint32_t session, std::optional<uint64_t> channel) const {
  std::vector<Key> keys;
  for (auto next = index_.lower_bound({session, channel.value_or(0), Key()}); next != index_.end();
       ++next) {
    const auto& [its_session, its_channel, key] = *next;
    if (its_session != session || its_channel != channel.value_or(its_channel)) break;
    keys.push_back(key);
  }
  return keys;
}

TransferEngine::Transfer* TransferEngine::Begin(Role role, uint64_t id,
                                                std::shared_ptr<TransferEnd> end,
                                                std::chrono::milliseconds timeout) {
  const auto [entry, is_new] = transfers(role).try_emplace(id);
  if (!is_new) {
    end->End(absl::InternalError("the peer has used this transfer's id"));
    return nullptr;
  }
  end->key = {role, id};
  index_.emplace(end->session().id, end->channel(), *end->key);
  Transfer& transfer = entry->second;
  transfer.io = &ChunkIo::For(*end, role, *lane_);
  transfer.end = std::move(end);
  transfer.last_progress = loop_.Now();
  Enter(role, id, transfer);
  if (timeout.count() != 0) SetDeadline(role, id, timeout);
  if (role == Role::kDestination && transfer.end->extents().size() > 0 &&
      !BeginCardReads(id, transfer))
    BeginReading(id, transfer);
  return &transfer;
}

void TransferEngine::SetDeadline(Role role, uint64_t id, std::chrono::milliseconds limit) {
  Transfer& transfer = *Find(role, id);
  transfer.end->set_deadline(loop_.Now() + limit);
  transfer.deadline = loop_.After(limit, [this, role, id, limit] {
    const Transfer& late = *Find(role, id);
    const auto quiet = (loop_.Now() - late.last_progress) / std::chrono::milliseconds(1);
    std::string text =
        absl::StrCat("the transfer of ", late.end->extents().size(), " bytes ran past its ",
                     limit.count(), " ms; its last progress was ", quiet, " ms before");
    if (late.call) text = absl::StrCat("no answer came within ", limit.count(), " ms");
    if (late.awaiting) {
      text = absl::StrCat("signal ", std::get<1>(*late.awaiting), " was not raised within ",
                          limit.count(), " ms");
    }
    End(role, id, absl::DeadlineExceededError(text));
  });
}

void TransferEngine::OnMessage(absl::string_view message) {
  const std::optional<MessageHeader> header = TakeHeader(message);
  if (!header) return;
  switch (header->kind) {
    case MessageKind::kPull:
      return Admit(Role::kSource, *header, message);
    case MessageKind::kPush:
    case MessageKind::kCheck:
      return Admit(Role::kDestination, *header, message);
    case MessageKind::kSignal:
      return OnSignal(*header);
    case MessageKind::kCall:
      return OnCall(*header, message);
    case MessageKind::kProgress:
      return OnProgress(*header, message);
    case MessageKind::kDigest:
      return OnDigest(*header, message);
    case MessageKind::kCardAsk:
    case MessageKind::kCardDone:
      return ServeCardStep(*header, message);
    case MessageKind::kCardGrant:
      return OnCardGrant(*header, message);
    case MessageKind::kCardHeld:
      return OnCardHeld(*header, message);
    case MessageKind::kSourceEnded:
      return OnOtherEnded(Role::kDestination, *header, message);
    case MessageKind::kDestinationEnded:
      return OnOtherEnded(Role::kSource, *header, message);
  }
}

void TransferEngine::Admit(Role role, const MessageHeader& header, absl::string_view selection) {
  auto end = GrantRequest(find_channel_(header.channel), header, selection);
  // On the lane to this daemon itself, the end that asks is here too.
  const bool is_source = role == Role::kSource;
  const Transfer* const asker =
      Find(is_source ? Role::kDestination : Role::kSource, header.transfer);
  if (end.ok() && asker != nullptr) {
    const absl::Status apart =
        is_source ? CheckApart(**end, *asker->end) : CheckApart(*asker->end, **end);
    if (!apart.ok()) end = apart;
  }
  if (!end.ok()) NoteRefusal(role, header, end.status());
  if (!end.ok() || header.amount == 0 || header.kind == MessageKind::kCheck) {
    return SendEnded(role, header.transfer, end.status());
  }
  Begin(role, header.transfer, *std::move(end), std::chrono::milliseconds(header.timeout_ms));
}

void TransferEngine::OnOtherEnded(Role role, const MessageHeader& header, absl::string_view text) {
  Transfer* const transfer = Find(role, header.transfer);
  if (transfer == nullptr) {
    if (role == Role::kSource) OnDestinationFenced(header.transfer);
    return;
  }
  absl::Status result(static_cast<absl::StatusCode>(header.code), text);
  // Only the destination can know that every byte is in place.
  if (result.ok() && role == Role::kDestination && transfer->end->extents().size() > 0) {
    result = absl::InternalError("the source ended before the transfer was complete");
  }
  const bool guarded = transfer->call || transfer->end->checksums() != nullptr;
  if (guarded && header.amount != Digest(text, header.transfer + header.code)) {
    return End(role, header.transfer, Damaged("the other end's answer"));
  }
  if (transfer->IsPushedHere(role)) return EndPushedHere(header.transfer, result);
  // A caller that has finished its call waits to hear that this end knows.
  if (transfer->call && !transfer->own && result.ok()) return End(role, header.transfer, result);
  if (transfer->on_reply != nullptr && result.ok()) transfer->on_reply(text);
  Drop(role, header.transfer, result);
}

void TransferEngine::Finish(const TransferEnd& end, const absl::Status& result) {
  if (!end.key || end.ended()) return;
  const auto [role, id] = *end.key;
  if (!result.ok()) return End(role, id, result);
  Transfer& call = *Find(role, id);
  call.on_reply = nullptr;
  call.last_progress = loop_.Now();
  SendEnded(role, id, result);
}

void TransferEngine::End(Role role, uint64_t id, const absl::Status& result) {
  const Transfer& transfer = *Find(role, id);
  if (!result.ok() && transfer.IsPushedHere(role)) return EndPushedHere(id, result);
  if (transfer.push && transfer.served) AwaitDestination(id, *transfer.end);
  // To the other end of a hand-over, a channel that has gone here is a peer that is gone.
  const bool gone = !result.ok() && (transfer.call || transfer.end->serves_offer()) &&
                    transfer.end->access()->revoked();
  Drop(role, id, result);
  SendEnded(role, id, gone ? OtherEndGone() : result);
}

void TransferEngine::Drop(Role role, uint64_t id, const absl::Status& result) {
  auto entry = transfers(role).extract(id);
  Transfer& transfer = entry.mapped();
  TransferEnd& end = *transfer.end;
  index_.erase({end.session().id, end.channel(), {role, id}});
  end.End(Settle(transfer, result));
  if (transfer.awaiting) awaiting_.erase(*transfer.awaiting);
  if (end.extents().size() == 0) return;
  role == Role::kSource ? lane_->CancelServes(id) : lane_->CancelReads(id);
  if (!result.ok()) transfer.io->Abandon(end);
  ReturnCredit(transfer);
}

void TransferEngine::Sweep(uint32_t session, std::optional<uint64_t> channel) {
  for (const Key& key : TransfersOf(session, channel)) {
    Transfer& transfer = *Find(key.first, key.second);
    const absl::Status lost = transfer.end->CheckHeld();
    if (lost.ok()) continue;
    // The other end may have had all, and closed. Word of that, which comes by the control plane,
    // can overtake its word of success on the lane.
    const bool awaits_word = transfer.call || (transfer.own && key.first == Role::kSource);
    if (!awaits_word || !transfer.end->LostOnlyOtherEnd()) {
      End(key.first, key.second, lost);
    } else if (!transfer.linger) {
      transfer.linger =
          loop_.After(kLastWordPatience, [this, key, lost] { End(key.first, key.second, lost); });
    }
  }
}

void TransferEngine::AwaitTransfers(uint32_t session, uint64_t channel,
                                    driver::Clock::time_point deadline, const Fence& fence) {
  const driver::Clock::time_point now = loop_.Now();
  bool running = false;
  const std::vector<Key> keys = TransfersOf(session, channel);
  // One that waits for its turn behind another has not stalled.
  const bool moving = std::ranges::any_of(keys, [&](const Key& key) {
    return now - Find(key.first, key.second)->last_progress < kStalledAfter;
  });
  for (const auto& [role, id] : keys) {
    const Transfer& transfer = *Find(role, id);
    if (!transfer.own) continue;
    if (now < deadline && moving) {
      running = true;
    } else {
      End(role, id, absl::CancelledError("the link was unlinked under it"));
    }
  }
  if (!running) return;
  const uint64_t check = ++last_unlink_check_;
  unlink_checks_[check] =
      loop_.After(kUnlinkCheckPeriod, [this, check, session, channel, deadline, fence] {
        unlink_checks_.erase(check);
        AwaitTransfers(session, channel, deadline, fence);
      });
}

void TransferEngine::Abort(const absl::Status& reason) {
  unlink_checks_.clear();
  for (auto& [key, flow] : flows_) flow.turns.clear();
  while (!index_.empty()) {
    const auto [role, id] = std::get<Key>(*index_.begin());
    End(role, id, reason);
  }
  unconfirmed_.clear();
}

void TransferEngine::SendEnded(Role role, uint64_t id, const absl::Status& result,
                               absl::string_view reply) {
  const auto code = static_cast<uint16_t>(result.code());
  const absl::string_view body = result.ok() ? reply : result.message();
  Send({.kind = role == Role::kSource ? MessageKind::kSourceEnded : MessageKind::kDestinationEnded,
        .code = code,
        .transfer = id,
        .amount = Digest(body, id + code)},
       body);
}

void TransferEngine::Send(const MessageHeader& header, absl::string_view body) {
  EncodeMessage(header, body, outgoing_);
  lane_->Send(outgoing_);
  if (outgoing_.size() > kKeptMessageBytes) std::string().swap(outgoing_);
}

}  // namespace npulink::daemon
