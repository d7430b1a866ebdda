#include "client/core/task_ring.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/core/control.h"
#include "proto/ipc/push_fence.h"
#include "proto/ipc/selection.h"
#include "proto/ipc/status_macros.h"

namespace npulink::internal {
namespace {

constexpr std::chrono::milliseconds kLongestPause{2};

// Longer selections are encoded without the lock.
constexpr uint32_t kShortSelectionWords = 256;

// A cache line, so that two threads never encode into the same one.
constexpr uint64_t kArenaGrainWords = 8;

}  // namespace

absl::StatusOr<std::chrono::milliseconds> CheckTimeout(std::chrono::milliseconds timeout) {
  if (timeout.count() < 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("the time-out, ", timeout.count(), " ms, is negative"));
  }
  return std::clamp(timeout, std::chrono::milliseconds(1), std::chrono::milliseconds(UINT32_MAX));
}

absl::Status NeverStarted() {
  return absl::DeadlineExceededError(
      "npulinkd did not start the transfer within its time-out, and no byte has moved; see "
      "whether the daemon is stopped or overloaded");
}

void SetTarget(ipc::Task& task, const Target& target) {
  if (std::holds_alternative<ChannelId>(target)) task.flags |= ipc::Task::kByHandle;
  task.transfer.target = std::visit([](auto id) { return static_cast<uint64_t>(id); }, target);
}

ipc::Task Transfer::ToTask() const {
  ipc::Task task{.kind = kind,
                 .flags = flags,
                 .newest_region = newest_region,
                 .transfer = {.endpoint = endpoint}};
  SetTarget(task, target);
  return task;
}

TaskRing::TaskRing(const SharedRing& ring, RegionTable& regions)
    : ring_(ring), regions_(regions), arena_(ipc::kArenaWords, kArenaGrainWords) {
  // Only address space, until it is used.
  entries_.reserve(ipc::kTickets);
  free_tickets_.reserve(ipc::kTickets);
}

absl::Status TaskRing::Prepare(Lock& lock, ipc::Task& task, const Operand* source,
                               const Operand* destination, std::optional<Deadline> deadline,
                               Admission admits) {
  // Most tasks never look at the clock.
  const auto limit = [&deadline] {
    if (!deadline) deadline = Clock::now() + kControlTimeout;
    return *deadline;
  };
  if (task.newest_region == 0) task.newest_region = regions_.newest_region();
  if (source != nullptr) {
    ASSIGN_OR_RETURN(task.transfer.source.words, EncodedWords(*source));
    ASSIGN_OR_RETURN(task.transfer.destination.words, EncodedWords(*destination));
  }
  const uint64_t losses = losses_;
  while (true) {
    RETURN_IF_ERROR(closed_);
    // It may depend on a task that has failed with the daemon.
    if (losses_ != losses) return loss_;
    if (!absence_.reason.ok()) {
      if (Clock::now() >= std::min(limit(), absence_.patience_ends)) return absence_.reason;
    } else if (TryReserve(task, admits)) {
      break;
    } else if (Clock::now() >= limit()) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the task queue stayed full for the whole time-out, with ",
                       entries_.size() - free_tickets_.size(), " tasks; try again later"));
    }
    Pause(lock, std::min(limit(), Clock::now() + kLongestPause));
  }
  if (source != nullptr) {
    if (ipc::ArenaWordsOf(task) > kShortSelectionWords) lock.unlock();
    Encode(*source, ring_->arena.data() + task.transfer.source.offset);
    Encode(*destination, ring_->arena.data() + task.transfer.destination.offset);
    if (!lock.owns_lock()) lock.lock();
  }
  if (regions_.AnyUnfenced()) RETURN_IF_ERROR(AwaitFenced(lock, task.ticket, limit()));
  if (losses_ != losses) {
    Recycle(task.ticket);
    return loss_;
  }
  entries_[task.ticket].phase = Phase::kPending;
  ring_->tickets[task.ticket].store(ipc::TicketState::kQueued, std::memory_order_relaxed);
  return absl::OkStatus();
}

void TaskRing::Send(Lock& lock, const ipc::Task& task) {
  // There is always room. A ticket has at most one task and one cancel or resume in the ring, since
  // those are only for a task that the daemon has taken.
  ring_->tasks[submitted_ % ipc::kTaskRingSize] = task;
  ring_->tasks_submitted.store(++submitted_);
  lock.unlock();
  ring_.WakeDaemon();
}

void TaskRing::Resume(Lock& lock, uint32_t ticket, const absl::Status& result) {
  if (!result.ok()) ipc::SetErrorText(*ring_, ticket, result.message());
  Send(lock, {.kind = ipc::TaskKind::kResume,
              .detail = static_cast<uint16_t>(result.code()),
              .ticket = ticket});
}

TaskRing::Lock TaskRing::Acquire() {
  Lock lock(mutex_);
  ReadCompletions();
  return lock;
}

void TaskRing::WatchNotices() {
  while (true) {
    const uint32_t seen = ring_->notices_posted.load();
    if (const Lock lock = Acquire(); !closed_.ok()) return;
    AwaitChange(ring_->notices_posted, seen, ring_->notice_sleepers,
                Clock::now() + std::chrono::hours(1));
  }
}

bool TaskRing::Await(Lock& lock, Deadline deadline, absl::FunctionRef<bool()> done) {
  while (!done()) {
    if (!closed_.ok()) return false;
    if (Clock::now() >= deadline) {
      // A result that arrived while this thread was held up still counts.
      ReadCompletions();
      return done();
    }
    Pause(lock, deadline);
  }
  return true;
}

bool TaskRing::Withdraw(uint32_t ticket) {
  auto state = ipc::TicketState::kQueued;
  return ring_->tickets[ticket].compare_exchange_strong(state, ipc::TicketState::kWithdrawn) ||
         state == ipc::TicketState::kWithdrawn;
}

void TaskRing::Orphan(uint32_t ticket) {
  entries_[ticket].phase = Phase::kOrphaned;
  entries_[ticket].ended = nullptr;
}

absl::Status TaskRing::MarkUnfenced(uint32_t ticket) {
  Orphan(ticket);
  std::vector<Range> memory = LocalMemory(ticket);
  if (memory.empty()) {
    return absl::DeadlineExceededError(
        "npulinkd stopped answering; see whether it is stopped or overloaded");
  }
  regions_.MarkUnfenced(ticket, memory);
  return absl::DataLossError(
      "the transfer is unfenced: npulinkd stopped answering in the middle of it, and may still "
      "touch its memory; leave that memory alone until the daemon runs again or has ended");
}

absl::Status TaskRing::Run(const Transfer& transfer, Deadline deadline, std::string* reply) {
  ipc::Task task = transfer.ToTask();
  Lock lock(mutex_);
  RETURN_IF_ERROR(Prepare(lock, task, &transfer.source, &transfer.destination, deadline));
  task.timeout_ms = static_cast<uint32_t>(TimeLeft(deadline).count());
  Send(lock, task);
  lock.lock();
  if (auto result = TakeResult(lock, task.ticket, deadline + kVerdictGrace, reply)) return *result;

  if (Withdraw(task.ticket)) {
    Orphan(task.ticket);
    return NeverStarted();
  }
  Send(lock, {.kind = ipc::TaskKind::kCancel, .ticket = task.ticket});
  lock.lock();
  if (auto result =
          TakeResult(lock, task.ticket, Clock::now() + CancelGraceOf(task.ticket), reply)) {
    return *result;
  }
  return MarkUnfenced(task.ticket);
}

std::chrono::milliseconds TaskRing::CancelGraceOf(uint32_t ticket) const {
  const bool push = entries_[ticket].task.kind == ipc::TaskKind::kPush;
  return push ? kCancelGrace + ipc::kPushFenceTime : kCancelGrace;
}

void TaskRing::AwaitPushes(Deadline deadline) {
  Lock lock = Acquire();
  // The loop counts, because the table may grow while the lock is let go.
  for (uint32_t ticket = 0; ticket < entries_.size(); ++ticket) {
    Await(lock, deadline, [this, ticket] {
      const Entry& entry = entries_[ticket];
      return entry.phase != Phase::kPending || entry.task.kind != ipc::TaskKind::kPush;
    });
  }
}

absl::Status TaskRing::Unconfirmed(uint32_t ticket, const absl::Status& reason) const {
  // Bytes that were on their way may still land at the other end.
  const bool pushing = entries_[ticket].task.kind == ipc::TaskKind::kPush &&
                       ring_->tickets[ticket].load() == ipc::TicketState::kClaimed;
  return pushing ? ipc::UnfencedPush(reason.ok() ? loss_.message() : reason.message()) : reason;
}

void TaskRing::Collect() {
  const std::lock_guard lock(mutex_);
  ReadCompletions();
}

void TaskRing::Suspend(Absence absence) {
  const Lock lock = Acquire();
  if (!std::exchange(absence_, std::move(absence)).reason.ok()) return;
  loss_ = absence_.reason;
  ++losses_;
  if (listener_ != nullptr) listener_->OnLost(loss_);
  for (uint32_t ticket = 0; ticket < entries_.size(); ++ticket) {
    const Phase phase = entries_[ticket].phase;
    if (phase != Phase::kPending && phase != Phase::kOrphaned) continue;
    // What is left of a stream's is an abort or a recovery, whose work is done.
    EndLocally(ticket, ipc::Verdict::kEnded,
               entries_[ticket].task.stream != 0 ? absl::OkStatus() : loss_);
  }
  // The next daemon counts on from these.
  ring_->tasks_taken.store(submitted_);
  ring_->daemon_polling.store(0);
  Interrupt(ring_->completions_posted);
  completions_read_ = ring_->completions_posted.load();
}

void TaskRing::Reopen() {
  const std::lock_guard lock(mutex_);
  absence_ = {};
}

void TaskRing::EndLocally(uint32_t ticket, ipc::Verdict verdict, const absl::Status& reason) {
  const absl::Status result = Unconfirmed(ticket, reason);
  ipc::SetErrorText(*ring_, ticket, result.message());
  Complete({ticket, verdict, static_cast<uint16_t>(result.code())});
}

void TaskRing::Close(absl::Status reason) {
  const std::lock_guard lock(mutex_);
  ReadCompletions();
  closed_ = std::move(reason);
  for (uint32_t ticket = 0; ticket < entries_.size(); ++ticket) {
    Entry& entry = entries_[ticket];
    if (entry.ended != nullptr) {
      entry.ended(Unconfirmed(ticket, closed_));
      Orphan(ticket);
    }
    if (entry.phase == Phase::kOrphaned) Recycle(ticket);
  }
  if (listener_ != nullptr) listener_->OnClosed();
  Interrupt(ring_->completions_posted);
  Interrupt(ring_->notices_posted);
}

bool TaskRing::TryReserve(ipc::Task& task, Admission admits) {
  const auto free = static_cast<uint32_t>(ipc::kTickets - entries_.size() + free_tickets_.size());
  const uint32_t words = ipc::ArenaWordsOf(task);
  if (free == 0 || !admits(free, words)) return false;
  if (words != 0) {
    const std::optional<uint64_t> offset = arena_.Allocate(words);
    if (!offset) return false;
    task.transfer.source.offset = static_cast<uint32_t>(*offset);
    task.transfer.destination.offset = task.transfer.source.offset + task.transfer.source.words;
  }
  if (free_tickets_.empty()) {
    free_tickets_.push_back(static_cast<uint32_t>(entries_.size()));
    entries_.emplace_back();
  }
  task.ticket = free_tickets_.back();
  free_tickets_.pop_back();
  entries_[task.ticket] = {.phase = Phase::kPreparing, .task = task};
  return true;
}

absl::Status TaskRing::AwaitFenced(Lock& lock, uint32_t ticket, Deadline deadline) {
  ReadCompletions();
  const std::vector<Range> memory = LocalMemory(ticket);
  while (closed_.ok() && regions_.IsUnfenced(memory)) {
    if (Clock::now() >= deadline) {
      Recycle(ticket);
      return absl::DataLossError(
          "the transfer was refused: an earlier call left its memory unfenced, and npulinkd has "
          "not answered since; try again when the daemon runs");
    }
    Pause(lock, std::min(deadline, Clock::now() + kLongestPause));
  }
  return absl::OkStatus();
}

void TaskRing::Pause(Lock& lock, Deadline until) {
  const uint32_t seen = completions_read_;
  lock.unlock();
  AwaitChange(ring_->completions_posted, seen, ring_->completion_sleepers, until);
  lock.lock();
  ReadCompletions();
}

absl::Status TaskRing::ResultOf(uint32_t ticket, absl::StatusCode code) const {
  if (code == absl::StatusCode::kOk) return absl::OkStatus();
  const auto& text = ring_->error_texts[ticket];
  return {code, {text.data(), strnlen(text.data(), text.size())}};
}

void TaskRing::ReadCompletions() {
  if (!closed_.ok()) return;
  const uint32_t posted = ring_->completions_posted.load(std::memory_order_acquire);
  for (; completions_read_ != posted; ++completions_read_) {
    Complete(ipc::Completion(ring_->completions[completions_read_ % ipc::kCompletionRingSize]));
  }
}

void TaskRing::Complete(const ipc::Completion& completion) {
  if (completion.ticket >= entries_.size()) return;
  Entry& entry = entries_[completion.ticket];
  const auto code = static_cast<absl::StatusCode>(completion.code);
  if (entry.phase != Phase::kFree && entry.task.stream != 0) {
    listener_->OnCompletion(entry.task, completion, ResultOf(completion.ticket, code));
    if (completion.verdict != ipc::Verdict::kClientsTurn) Recycle(completion.ticket);
  } else if (entry.phase == Phase::kOrphaned) {
    Recycle(completion.ticket);
  } else if (entry.ended != nullptr) {
    std::exchange(entry.ended, nullptr)(code == absl::StatusCode::kOk
                                            ? absl::StatusOr<std::string>(ReplyTo(entry.task))
                                            : ResultOf(completion.ticket, code));
    Recycle(completion.ticket);
  } else if (entry.phase == Phase::kPending) {
    entry.phase = Phase::kCompleted;
    entry.code = code;
  }
}

std::string TaskRing::ReplyTo(const ipc::Task& task) const {
  using enum ipc::TaskKind;
  const bool answered = task.kind == kCall || task.kind == kOwnCall || task.kind == kResolve;
  if (!answered || (task.flags & ipc::Task::kHolds) != 0) return {};
  const ipc::ArenaSpan room = task.transfer.destination;
  return DecodeReply({ring_->arena.data() + room.offset, room.words});
}

std::optional<absl::Status> TaskRing::TakeResult(Lock& lock, uint32_t ticket, Deadline until,
                                                 std::string* reply) {
  ReadCompletions();
  const Entry& entry = entries_[ticket];
  Await(lock, until, [&entry] { return entry.phase == Phase::kCompleted; });
  if (entry.phase != Phase::kCompleted && closed_.ok()) return std::nullopt;
  absl::Status result = entry.phase == Phase::kCompleted ? ResultOf(ticket, entry.code) : closed_;
  if (reply != nullptr && result.ok()) *reply = ReplyTo(entry.task);
  Recycle(ticket);
  return result;
}

void TaskRing::Recycle(uint32_t ticket) {
  Entry& entry = entries_[ticket];
  if (entry.phase == Phase::kOrphaned) regions_.MarkFenced(ticket);
  if (const uint32_t words = ipc::ArenaWordsOf(entry.task); words != 0) {
    arena_.Free(entry.task.transfer.source.offset, words);
  }
  entry.phase = Phase::kFree;
  free_tickets_.push_back(ticket);
}

std::vector<Range> TaskRing::LocalMemory(uint32_t ticket) const {
  const ipc::Task& task = entries_[ticket].task;
  if (ipc::UsesMemoryOperands(task.kind)) {
    const auto [address, length, value] = task.memory;
    if (task.kind == ipc::TaskKind::kCopyMemory) return {{address, length}, {value, length}};
    return {{address, length}};
  }
  ipc::ArenaSpan local;
  switch (task.kind) {
    case ipc::TaskKind::kPull:
      local = task.transfer.destination;
      break;
    case ipc::TaskKind::kPush:
    case ipc::TaskKind::kOffer:
      local = task.transfer.source;
      break;
    case ipc::TaskKind::kCopy:
      // The destination follows the source, so the two also read as one run of parts.
      local = {task.transfer.source.offset, ipc::ArenaWordsOf(task)};
      break;
    default:
      return {};
  }
  const auto parts = ipc::DecodeSelection({ring_->arena.data() + local.offset, local.words});
  // Only a stray write to the ring can have spoilt them, and then any memory may be meant.
  if (!parts.ok()) return {{0, UINT64_MAX}};
  return regions_.Footprint(task.transfer.endpoint, *parts);
}

}  // namespace npulink::internal
