#include "daemon/ring/task_runner.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "daemon/ring/arena.h"
#include "proto/base/status_macros.h"

namespace npulink::daemon {
namespace {

// These flags of a task concern the transfer itself.
constexpr uint8_t kTransferFlags = ipc::Task::kChecksum | ipc::Task::kLastWins;

bool IsByHandle(const ipc::Task& task) { return (task.flags & ipc::Task::kByHandle) != 0; }

}  // namespace

TaskRunner::TaskRunner(driver::Executor& loop, Parts parts, std::shared_ptr<CallServer> calls,
                       Finished finished)
    : loop_(loop),
      parts_(std::move(parts)),
      calls_(std::move(calls)),
      word_waits_(std::make_shared<WordWaits>(loop)),
      finished_(std::move(finished)) {}

std::optional<absl::Status> TaskRunner::Start(const ipc::Task& task,
                                              std::shared_ptr<driver::Device> view) {
  view_ = std::move(view);
  const absl::StatusOr<bool> ended = Begin(task);
  view_ = nullptr;
  if (ended.ok() && !*ended) return std::nullopt;
  RecordEnd(task.ticket, ended.status());
  return ended.status();
}

absl::StatusOr<bool> TaskRunner::Begin(const ipc::Task& task) {
  using Kind = ipc::TaskKind;
  switch (task.kind) {
    case Kind::kPull:
      return BeginOnChannel(task, Action::kPull);
    case Kind::kPush:
      return BeginOnChannel(task, Action::kPush);
    case Kind::kCheck:
      return BeginOnChannel(task, Action::kCheck);
    case Kind::kSignal:
      return BeginOnChannel(task, Action::kSignal);
    case Kind::kWaitSignal:
      // A signal outlasts its channel's failure.
      if (parts_.session->signals.Take(task.transfer.target, task.transfer.signal)) return true;
      return BeginOnChannel(task, Action::kAwaitSignal);
    case Kind::kCall:
      return BeginCall(task);
    case Kind::kOwnCall:
      return BeginOwnCall(task);
    case Kind::kResolve:
      return BeginResolve(task);
    case Kind::kOffer:
      return BeginOffer(task);
    case Kind::kClaim:
      return BeginClaim(task);
    case Kind::kCopy:
    case Kind::kCopyMemory:
      return BeginCopy(task);
    case Kind::kFill:
    case Kind::kWriteValue:
    case Kind::kAddValue:
    case Kind::kWaitValue:
      return BeginOnMemory(task);
    case Kind::kHostFunction:
      host_functions_.insert(task.ticket);
      return false;
    default:
      return absl::InvalidArgumentError(
          absl::StrCat("there is no task of kind ", static_cast<int>(task.kind)));
  }
}

ipc::Task TaskRunner::BindToLink(ipc::Task task) const {
  if ((task.kind != ipc::TaskKind::kPull && task.kind != ipc::TaskKind::kPush) ||
      IsByHandle(task)) {
    return task;
  }
  const auto handle = parts_.channels->HandleOf({task.transfer.endpoint, task.transfer.target});
  if (handle.ok()) {
    task.flags |= ipc::Task::kByHandle;
    task.transfer.target = *handle;
  }
  return task;
}

absl::StatusOr<std::shared_ptr<ChannelAccess>> TaskRunner::ChannelOf(const ipc::Task& task) const {
  return parts_.channels->Find(task.transfer.endpoint, IsByHandle(task), task.transfer.target);
}

absl::StatusOr<bool> TaskRunner::BeginResolve(const ipc::Task& task) {
  const ipc::TransferOperands& operands = task.transfer;
  ASSIGN_OR_RETURN(const uint64_t handle,
                   IsByHandle(task)
                       ? operands.target
                       : parts_.channels->HandleOf({operands.endpoint, operands.target}));
  RETURN_IF_ERROR(parts_.channels->Find(operands.endpoint, /*by_handle=*/true, handle).status());
  RETURN_IF_ERROR(WriteMessage(*parts_.ring, operands.reply,
                               {reinterpret_cast<const char*>(&handle), sizeof(handle)}));
  return true;
}

absl::StatusOr<bool> TaskRunner::BeginOnChannel(const ipc::Task& task, Action action) {
  const ipc::TransferOperands& operands = task.transfer;
  absl::StatusOr<std::shared_ptr<ChannelAccess>> found = ChannelOf(task);
  // The signal may have come, and the channel failed, since the first look.
  if (!found.ok() && action == Action::kAwaitSignal &&
      parts_.session->signals.Take(operands.target, operands.signal)) {
    return true;
  }
  ASSIGN_OR_RETURN(std::shared_ptr<ChannelAccess> access, std::move(found));

  TransferRequest request{.action = action,
                          .reduction = task.detail,
                          .flags = static_cast<uint16_t>(task.flags & kTransferFlags),
                          .signal = operands.signal,
                          .timeout = std::chrono::milliseconds(task.timeout_ms)};
  const bool push = action == Action::kPush;
  ASSIGN_OR_RETURN(request.remote_selection,
                   ReadWords(*parts_.ring, push ? operands.destination : operands.source));
  Extents extents;
  if (push || action == Action::kPull) {
    ASSIGN_OR_RETURN(extents, Resolve(push ? operands.source : operands.destination,
                                      access->ScopeFor("local", task.newest_region)));
  }
  const std::shared_ptr<DataPath> path = access->path;
  request.end = Track(task.ticket, std::move(extents), std::move(access), path);
  path->Start(std::move(request));
  return false;
}

absl::StatusOr<bool> TaskRunner::BeginCall(const ipc::Task& task) {
  ASSIGN_OR_RETURN(std::shared_ptr<ChannelAccess> access, ChannelOf(task));
  TransferRequest request{.action = Action::kCall,
                          .timeout = std::chrono::milliseconds(task.timeout_ms)};
  ASSIGN_OR_RETURN(request.call, ReadMessage(*parts_.ring, task.transfer.request));
  const auto reply = std::make_shared<std::string>();
  request.on_reply = [reply](absl::string_view text) { *reply = std::string(text); };
  const std::shared_ptr<DataPath> path = access->path;
  request.end = std::make_shared<TransferEnd>(
      Extents(), parts_.session, std::move(access),
      [ring = parts_.ring, room = task.transfer.reply, reply,
       finish = Finisher(task.ticket)](absl::Status result) mutable {
        finish(result.ok() ? WriteMessage(*ring, room, *reply) : std::move(result));
      });
  running_[task.ticket] = {request.end, path};
  path->Start(std::move(request));
  return false;
}

absl::StatusOr<bool> TaskRunner::BeginOwnCall(const ipc::Task& task) {
  ASSIGN_OR_RETURN(const std::string call, ReadMessage(*parts_.ring, task.transfer.request));
  RETURN_IF_ERROR(calls_->Serve(task.transfer.endpoint, call));
  return true;
}

absl::Status TaskRunner::ReadTerms(const ipc::Task& task,
                                   google::protobuf::MessageLite& terms) const {
  ASSIGN_OR_RETURN(const std::string message, ReadMessage(*parts_.ring, task.transfer.terms));
  if (terms.ParseFromString(message)) return absl::OkStatus();
  return absl::InvalidArgumentError("the terms of the hand-over are malformed");
}

template <typename Terms>
absl::StatusOr<BlockTable> TaskRunner::ReadBlocks(const ipc::Task& task, Terms& terms,
                                                  const char* whose) const {
  ASSIGN_OR_RETURN(const std::vector<uint64_t> selection,
                   ReadWords(*parts_.ring, task.transfer.blocks));
  return BlockTable::Create(selection, std::move(*terms.mutable_layouts()), terms.skipped_blocks(),
                            {task.transfer.endpoint, task.newest_region, whose});
}

absl::StatusOr<bool> TaskRunner::BeginOffer(const ipc::Task& task) {
  v1::OfferTerms terms;
  RETURN_IF_ERROR(ReadTerms(task, terms));
  RETURN_IF_ERROR(kv::CheckOffer(terms));
  const std::shared_ptr<HandOver> record = hand_overs_[task.ticket] =
      NewHandOver("offer", terms.key());
  if (!calls_->offers().IsAwaited(task.transfer.endpoint, terms.key())) {
    RETURN_IF_ERROR(parts_.session->AdmitWork());
  }
  ASSIGN_OR_RETURN(BlockTable table, ReadBlocks(task, terms, "offered"));
  table.Describe(record->info);
  ASSIGN_OR_RETURN(Extents extents, table.ResolveAll(parts_.session->space));
  auto blocks = std::make_shared<OfferedBlocks>(
      terms, std::move(table), Track(task.ticket, std::move(extents), nullptr, nullptr), record);
  running_[task.ticket].offer = terms.id();
  calls_->offers().Offer(
      terms, std::move(blocks), std::chrono::milliseconds(task.timeout_ms),
      [ring = parts_.ring, ticket = task.ticket](bool held) {
        ring->tickets[ticket].store(held ? ipc::TicketState::kHeld : ipc::TicketState::kBegun);
      });
  return false;
}

absl::StatusOr<bool> TaskRunner::BeginClaim(const ipc::Task& task) {
  v1::ClaimTerms terms;
  RETURN_IF_ERROR(ReadTerms(task, terms));
  RETURN_IF_ERROR(kv::CheckClaim(terms));
  HandOver& record = *(hand_overs_[task.ticket] = NewHandOver("claim", terms.key()));
  ASSIGN_OR_RETURN(BlockTable table, ReadBlocks(task, terms, "local"));
  table.Describe(record.info);
  auto& claim = claims_[task.ticket] = std::make_shared<Claim>(
      Claim::Context{loop_, parts_.session, parts_.channels, parts_.local_path.get()},
      Claim::Request{++last_claim_, std::move(terms), std::move(table),
                     std::chrono::milliseconds(task.timeout_ms)},
      // The payload takes the place of the terms.
      [ring = parts_.ring, room = task.transfer.terms,
       finish = Finisher(task.ticket)](const absl::StatusOr<std::string>& payload) mutable {
        finish(payload.ok() ? WriteMessage(*ring, room, *payload) : payload.status());
      });
  claim->Start();
  return false;
}

absl::StatusOr<bool> TaskRunner::BeginCopy(const ipc::Task& task) {
  const auto resolve = [&](bool source) {
    if (task.kind == ipc::TaskKind::kCopy) {
      return Resolve(source ? task.transfer.source : task.transfer.destination,
                     {task.transfer.endpoint, task.newest_region, "local"});
    }
    return ResolveAllocated(*parts_.session, source ? task.memory.value : task.memory.address,
                            task.memory.length, task.newest_region);
  };
  ASSIGN_OR_RETURN(Extents source, resolve(true));
  ASSIGN_OR_RETURN(Extents destination, resolve(false));
  parts_.local_path->Start(
      {.action = Action::kCopy,
       .end = Track(task.ticket, std::move(destination), nullptr, parts_.local_path),
       .local_source = std::make_shared<TransferEnd>(std::move(source), parts_.session, nullptr),
       .reduction = task.detail,
       .flags = static_cast<uint16_t>(task.flags & ipc::Task::kLastWins),
       .timeout = std::chrono::milliseconds(task.timeout_ms)});
  return false;
}

absl::StatusOr<bool> TaskRunner::BeginOnMemory(const ipc::Task& task) {
  const bool fill = task.kind == ipc::TaskKind::kFill;
  ASSIGN_OR_RETURN(Extents extents, ResolveAllocated(*parts_.session, task.memory.address,
                                                     fill ? task.memory.length : sizeof(uint64_t),
                                                     task.newest_region));
  std::shared_ptr<TransferEnd> end = Track(task.ticket, std::move(extents), nullptr, nullptr);
  if (fill) {
    Fill(std::move(end), static_cast<uint8_t>(task.memory.value));
  } else if (task.kind == ipc::TaskKind::kWaitValue) {
    word_waits_->Add(task, std::move(end));
  } else {
    UpdateWord(std::move(end), task.memory.value, task.kind == ipc::TaskKind::kAddValue);
  }
  return false;
}

void TaskRunner::Cancel(uint32_t ticket, const absl::Status& reason) {
  if (host_functions_.erase(ticket) != 0) return Finisher(ticket)(reason);
  if (const auto claim = claims_.find(ticket); claim != claims_.end()) {
    return claim->second->Cancel(reason);
  }
  const auto found = running_.find(ticket);
  if (found == running_.end()) return;
  const Running& task = found->second;
  if (task.offer != 0) {
    return calls_->offers().End(
        task.offer, {reason.code(), absl::StrCat("the offer has ended: ", reason.message())});
  }
  if (const std::shared_ptr<TransferEnd> end = task.end.lock()) end->Revoke(reason);
  task.path != nullptr ? task.path->Finish(task.end, reason) : word_waits_->Recheck();
}

void TaskRunner::Resume(uint32_t ticket, const absl::Status& result) {
  if (host_functions_.erase(ticket) != 0) Finisher(ticket)(result);
}

void TaskRunner::Sweep() {
  word_waits_->Recheck();
  calls_->offers().Sweep();
  for (const auto& [ticket, claim] : claims_) claim->Sweep();
}

absl::StatusOr<Extents> TaskRunner::Resolve(ipc::ArenaSpan span, const Scope& scope) const {
  ASSIGN_OR_RETURN(const std::vector<uint64_t> words, ReadWords(*parts_.ring, span));
  return parts_.session->space.Resolve(words, scope);
}

std::shared_ptr<TransferEnd> TaskRunner::Track(uint32_t ticket, Extents extents,
                                               std::shared_ptr<ChannelAccess> access,
                                               std::shared_ptr<DataPath> path) {
  auto end = std::make_shared<TransferEnd>(std::move(extents), parts_.session, std::move(access),
                                           Finisher(ticket));
  end->set_context_device(view_);
  running_[ticket] = {end, std::move(path)};
  return end;
}

TransferEnd::Done TaskRunner::Finisher(uint32_t ticket) {
  return [&loop = loop_, weak = weak_from_this(), ticket](absl::Status outcome) {
    loop.Post([weak, ticket, result = std::move(outcome)] {
      const std::shared_ptr<TaskRunner> self = weak.lock();
      if (self == nullptr) return;
      if (self->running_.erase(ticket) == 0) self->claims_.erase(ticket);
      self->RecordEnd(ticket, result);
      self->word_waits_->Recheck();
      self->finished_(ticket, result);
    });
  };
}

}  // namespace npulink::daemon
