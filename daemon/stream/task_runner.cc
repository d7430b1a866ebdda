#include "daemon/stream/task_runner.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "daemon/desk/desk.h"
#include "daemon/stream/arena.h"
#include "daemon/stream/memory_tasks.h"
#include "proto/ipc/status_macros.h"

namespace npulink::daemon {
namespace {

// Below this, waking a worker takes longer than the fill.
constexpr uint64_t kInlineFillBytes = 16 << 10;

// Nothing announces a store by the client or by a peer, so words are also polled: less often the
// longer they have been waited for.
constexpr driver::Clock::duration kShortestWordPeriod = std::chrono::milliseconds(1);
constexpr driver::Clock::duration kLongestWordPeriod = std::chrono::milliseconds(10);
constexpr int kWordPeriodsPerAge = 16;
// Those of a task's flags that concern the transfer itself.
constexpr uint8_t kTransferFlags =
    ipc::Task::kChecksum | ipc::Task::kClaimed | ipc::Task::kLastWins;

}  // namespace

std::optional<absl::Status> TaskRunner::Start(const ipc::Task& task,
                                              std::shared_ptr<driver::Device> view) {
  view_ = std::move(view);
  const absl::StatusOr<bool> ended = Begin(task);
  view_ = nullptr;
  if (ended.ok() && !*ended) return std::nullopt;
  RecheckWords();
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
      if (parts_.memory->signals.Take(task.transfer.target, task.transfer.signal)) return true;
      return BeginOnChannel(task, Action::kAwaitSignal);
    case Kind::kCall:
      return BeginCall(task);
    case Kind::kOwnCall:
      return BeginOwnCall(task);
    case Kind::kOffer:
      return BeginOffer(task);
    case Kind::kResolve:
      return BeginResolve(task);
    case Kind::kCopy:
    case Kind::kCopyMemory:
      return BeginCopy(task);
    case Kind::kFill:
      return BeginFill(task);
    case Kind::kWriteValue:
    case Kind::kAddValue:
    case Kind::kWaitValue:
      return BeginOnWord(task);
    case Kind::kHostFunction:
      host_functions_.insert(task.ticket);
      return false;
    default:
      return absl::UnimplementedError(absl::StrCat("this daemon knows no task of kind ",
                                                   static_cast<int>(task.kind), "; upgrade it"));
  }
}

absl::StatusOr<uint64_t> TaskRunner::HandleOf(const ipc::Task& task) const {
  if ((task.flags & ipc::Task::kByHandle) != 0) return task.transfer.target;
  return parts_.conduits->HandleOf({task.transfer.endpoint, task.transfer.target});
}

ipc::Task TaskRunner::BindToLink(ipc::Task task) const {
  if (task.kind != ipc::TaskKind::kPull && task.kind != ipc::TaskKind::kPush) return task;
  if (const absl::StatusOr<uint64_t> handle = HandleOf(task); handle.ok()) {
    task.flags |= ipc::Task::kByHandle;
    task.transfer.target = *handle;
  }
  return task;
}

absl::StatusOr<bool> TaskRunner::BeginResolve(const ipc::Task& task) {
  ASSIGN_OR_RETURN(const uint64_t handle, HandleOf(task));
  RETURN_IF_ERROR(parts_.conduits->Find(handle).status());
  RETURN_IF_ERROR(WriteMessage(*parts_.ring, task.transfer.destination,
                               {reinterpret_cast<const char*>(&handle), sizeof(handle)}));
  return true;
}

absl::StatusOr<std::shared_ptr<Conduit>> TaskRunner::ConduitOf(const ipc::Task& task) const {
  const ipc::TransferOperands& operands = task.transfer;
  ASSIGN_OR_RETURN(const uint64_t handle, HandleOf(task));
  ASSIGN_OR_RETURN(std::shared_ptr<Conduit> conduit, parts_.conduits->Find(handle));
  if (conduit->endpoint == operands.endpoint) return conduit;
  return absl::InvalidArgumentError(
      absl::StrCat("channel 0x", absl::Hex(operands.target), " belongs to another endpoint"));
}

absl::StatusOr<bool> TaskRunner::BeginOnChannel(const ipc::Task& task, Action action) {
  const ipc::TransferOperands& operands = task.transfer;
  absl::StatusOr<std::shared_ptr<Conduit>> found = ConduitOf(task);
  // The signal may have come, and the channel failed, since the first look.
  if (!found.ok() && action == Action::kAwaitSignal &&
      parts_.memory->signals.Take(operands.target, operands.signal)) {
    return true;
  }
  ASSIGN_OR_RETURN(std::shared_ptr<Conduit> conduit, std::move(found));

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
                                      conduit->ScopeFor("local", task.newest_region)));
  }
  const std::shared_ptr<Path> path = conduit->path;
  request.side = Track(task.ticket, std::move(extents), std::move(conduit), path);
  path->Start(std::move(request));
  return false;
}

absl::StatusOr<bool> TaskRunner::BeginCall(const ipc::Task& task) {
  ASSIGN_OR_RETURN(std::shared_ptr<Conduit> conduit, ConduitOf(task));
  ASSIGN_OR_RETURN(std::string call, ReadMessage(*parts_.ring, task.transfer.source));
  TransferRequest request{.action = Action::kCall,
                          .call = std::make_shared<std::string>(std::move(call)),
                          .timeout = std::chrono::milliseconds(task.timeout_ms)};
  const std::shared_ptr<Path> path = conduit->path;
  if ((task.flags & ipc::Task::kHolds) != 0) {
    ASSIGN_OR_RETURN(Extents held, Resolve(task.transfer.destination,
                                           conduit->ScopeFor("local", task.newest_region)));
    if (held.size() != 0) return absl::InvalidArgumentError("a call can move no bytes");
    // Within the node it is the offer's desk that admits and counts a claim.
    const uint32_t outgoing = path != parts_.local_path ? 1 : 0;
    if (outgoing != 0) RETURN_IF_ERROR(parts_.memory->AdmitWork());
    parts_.memory->own_claims += outgoing;
    request.side =
        std::make_shared<Side>(std::move(held), parts_.memory, std::move(conduit),
                               [memory = parts_.memory, outgoing,
                                finish = Finisher(task.ticket)](absl::Status result) mutable {
                                 memory->own_claims -= outgoing;
                                 finish(std::move(result));
                               });
  } else {
    request.side = std::make_shared<Side>(
        Extents(), parts_.memory, std::move(conduit),
        [ring = parts_.ring, room = task.transfer.destination, reply = request.call,
         finish = Finisher(task.ticket)](absl::Status result) mutable {
          finish(result.ok() ? WriteMessage(*ring, room, *reply) : std::move(result));
        });
  }
  moving_[task.ticket] = {request.side, path};
  path->Start(std::move(request));
  return false;
}

absl::StatusOr<bool> TaskRunner::BeginOwnCall(const ipc::Task& task) {
  const ipc::TransferOperands& operands = task.transfer;
  ASSIGN_OR_RETURN(const std::string call, ReadMessage(*parts_.ring, operands.source));
  ASSIGN_OR_RETURN(const std::string reply, parts_.memory->desk->Serve(operands.endpoint, call));
  RETURN_IF_ERROR(WriteMessage(*parts_.ring, operands.destination, reply));
  return true;
}

absl::StatusOr<bool> TaskRunner::BeginOffer(const ipc::Task& task) {
  const ipc::TransferOperands& operands = task.transfer;
  ASSIGN_OR_RETURN(const std::string message, ReadMessage(*parts_.ring, operands.destination));
  v1::OfferTerms terms;
  if (!terms.ParseFromString(message)) return absl::InvalidArgumentError("the offer is malformed");
  if (!parts_.memory->desk->offers().IsAwaited(operands.endpoint, terms.key())) {
    RETURN_IF_ERROR(parts_.memory->AdmitWork());
  }
  auto offered = std::make_shared<Offered>();
  offered->layers = terms.layers();
  offered->scope = {operands.endpoint, task.newest_region, "offered"};
  ASSIGN_OR_RETURN(offered->selection, ReadWords(*parts_.ring, operands.source));
  ASSIGN_OR_RETURN(Extents extents,
                   parts_.memory->space.Resolve(offered->selection, offered->scope));
  offered->side = Track(task.ticket, std::move(extents), nullptr, nullptr);
  moving_[task.ticket].offer = terms.id();
  parts_.memory->desk->offers().Offer(terms, std::move(offered),
                                      std::chrono::milliseconds(task.timeout_ms));
  return false;
}

absl::StatusOr<bool> TaskRunner::BeginCopy(const ipc::Task& task) {
  const auto resolve = [&](bool source) {
    if (task.kind == ipc::TaskKind::kCopy) {
      return Resolve(source ? task.transfer.source : task.transfer.destination,
                     {task.transfer.endpoint, task.newest_region, "local"});
    }
    return ResolveAllocated(*parts_.memory, source ? task.memory.value : task.memory.address,
                            task.memory.length, task.newest_region);
  };
  ASSIGN_OR_RETURN(Extents source, resolve(true));
  ASSIGN_OR_RETURN(Extents destination, resolve(false));
  TransferRequest request{.action = Action::kCopy,
                          .reduction = task.detail,
                          .flags = static_cast<uint16_t>(task.flags & ipc::Task::kLastWins),
                          .timeout = std::chrono::milliseconds(task.timeout_ms)};
  request.local_source = std::make_shared<Side>(std::move(source), parts_.memory, nullptr);
  request.side = Track(task.ticket, std::move(destination), nullptr, parts_.local_path);
  parts_.local_path->Start(std::move(request));
  return false;
}

absl::StatusOr<bool> TaskRunner::BeginFill(const ipc::Task& task) {
  const auto [address, length, value] = task.memory;
  ASSIGN_OR_RETURN(Extents extents,
                   ResolveAllocated(*parts_.memory, address, length, task.newest_region));
  if (length <= kInlineFillBytes) {
    RETURN_IF_ERROR(FillPart(DeviceFor(view_), extents, 0, length, static_cast<uint8_t>(value)));
    return true;
  }
  FillOnWorkers(*parts_.workers, Track(task.ticket, std::move(extents), nullptr, nullptr),
                static_cast<uint8_t>(value));
  return false;
}

absl::StatusOr<bool> TaskRunner::BeginOnWord(const ipc::Task& task) {
  ASSIGN_OR_RETURN(Extents word, ResolveAllocated(*parts_.memory, task.memory.address,
                                                  sizeof(uint64_t), task.newest_region));
  if (task.kind != ipc::TaskKind::kWaitValue) {
    RETURN_IF_ERROR(UpdateWord(DeviceFor(view_), *parts_.memory, word, task.memory.value,
                               task.kind == ipc::TaskKind::kAddValue));
    return true;
  }
  WordWait wait{task, std::move(word), loop_.Now(), view_};
  ASSIGN_OR_RETURN(const bool ended, Check(wait));
  if (!ended) {
    word_waits_.emplace(task.ticket, std::move(wait));
    RecheckWords();
  }
  return ended;
}

absl::StatusOr<bool> TaskRunner::Check(const WordWait& wait) const {
  const ipc::Task& task = wait.task;
  ASSIGN_OR_RETURN(const bool met, CompareWord(DeviceFor(wait.view), wait.word,
                                               ipc::Comparison{task.detail}, task.memory.value));
  if (met || task.timeout_ms == 0 ||
      loop_.Now() - wait.began < std::chrono::milliseconds(task.timeout_ms)) {
    return met;
  }
  return absl::DeadlineExceededError(absl::StrCat("the word at 0x", absl::Hex(task.memory.address),
                                                  " did not take the awaited value within ",
                                                  task.timeout_ms, " ms"));
}

void TaskRunner::RecheckWords() {
  if (word_waits_.empty() || std::exchange(recheck_posted_, true)) return;
  loop_.Post([weak = weak_from_this()] {
    if (const std::shared_ptr<TaskRunner> self = weak.lock()) {
      self->recheck_posted_ = false;
      self->CheckWords();
    }
  });
}

void TaskRunner::CheckWords() {
  driver::Clock::time_point newest;
  for (auto next = word_waits_.begin(); next != word_waits_.end();) {
    const absl::StatusOr<bool> ended = Check(next->second);
    if (ended.ok() && !*ended) {
      newest = std::max(newest, (next++)->second.began);
    } else {
      Finisher(next->first)(ended.status());
      next = word_waits_.erase(next);
    }
  }
  word_timer_ = {};
  if (word_waits_.empty()) return;
  const driver::Clock::duration period = std::clamp((loop_.Now() - newest) / kWordPeriodsPerAge,
                                                    kShortestWordPeriod, kLongestWordPeriod);
  word_timer_ = loop_.After(period, [this] { CheckWords(); });
}

void TaskRunner::Cancel(uint32_t ticket, const absl::Status& reason) {
  if (host_functions_.erase(ticket) + word_waits_.erase(ticket) != 0) Finisher(ticket)(reason);
  const auto moving = moving_.find(ticket);
  if (moving == moving_.end()) return;
  if (const std::shared_ptr<Side> side = moving->second.side.lock()) {
    side->Revoke(reason);
    if (moving->second.path != nullptr) moving->second.path->Sweep();
  }
  if (const uint64_t offer = moving->second.offer) {
    parts_.memory->desk->offers().End(
        offer, {reason.code(), absl::StrCat("the offer has ended: ", reason.message())});
  }
}

void TaskRunner::Resume(uint32_t ticket, const absl::Status& result) {
  if (host_functions_.erase(ticket) != 0) Finisher(ticket)(result);
}

absl::StatusOr<Extents> TaskRunner::Resolve(ipc::ArenaSpan span, const Scope& scope) const {
  ASSIGN_OR_RETURN(const std::vector<uint64_t> words, ReadWords(*parts_.ring, span));
  return parts_.memory->space.Resolve(words, scope);
}

std::shared_ptr<Side> TaskRunner::Track(uint32_t ticket, Extents extents,
                                        std::shared_ptr<Conduit> conduit,
                                        std::shared_ptr<Path> path) {
  auto side = std::make_shared<Side>(std::move(extents), parts_.memory, std::move(conduit),
                                     Finisher(ticket));
  side->set_device(view_);
  moving_[ticket] = {side, std::move(path)};
  return side;
}

Side::Done TaskRunner::Finisher(uint32_t ticket) {
  return [&loop = loop_, weak = weak_from_this(), ticket](absl::Status outcome) {
    loop.Post([weak, ticket, result = std::move(outcome)] {
      const std::shared_ptr<TaskRunner> self = weak.lock();
      if (self == nullptr) return;
      self->moving_.erase(ticket);
      self->RecheckWords();
      self->finished_(ticket, result);
    });
  };
}

}  // namespace npulink::daemon
