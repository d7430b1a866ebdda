#include "client/core/ring/task_ring.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/core/control/control.h"
#include "proto/base/status_macros.h"
#include "proto/ipc/push_fence.h"

namespace npulink::internal {
namespace {

// Nothing announces that the daemon is back, or that memory is fenced again.
constexpr std::chrono::milliseconds kLongestPause{2};
// Longer selections are encoded without the lock.
constexpr uint32_t kShortSelectionWords = 256;
// This is a cache line, so that two threads never encode into the same one.
constexpr uint64_t kArenaGrainWords = 8;

}  // namespace

absl::StatusOr<std::chrono::milliseconds> CheckTimeout(std::chrono::milliseconds timeout) {
  if (timeout.count() < 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("the time-out, ", timeout.count(), " ms, is negative"));
  }
  return std::clamp(timeout, std::chrono::milliseconds(1), std::chrono::milliseconds(UINT32_MAX));
}

TaskRing::TaskRing(const SharedRing& ring, RegionTable& regions)
    : ring_(ring), regions_(regions), arena_(ipc::kArenaWords, kArenaGrainWords) {
  // This takes only address space, until it is used.
  entries_.reserve(ipc::kTickets);
  free_tickets_.reserve(ipc::kTickets);
}

void TaskRing::lock() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  mutex_.lock();
  ReadCompletions();
}

void TaskRing::unlock() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  const bool wake = std::exchange(must_wake_, false);
  mutex_.unlock();
  if (wake) ring_.WakeDaemon();
}

absl::Status TaskRing::Prepare(ipc::Task& task, const Operand* first, const Operand* second,
                               std::optional<Deadline> deadline, Admission admits) {
  // Most tasks never look at the clock.
  const auto limit = [&deadline] {
    if (!deadline) deadline = Clock::now() + kControlTimeout;
    return *deadline;
  };
  task.newest_region = regions_.newest_region();
  if (first != nullptr) {
    ASSIGN_OR_RETURN(task.transfer.source.words, EncodedWords(*first));
    ASSIGN_OR_RETURN(task.transfer.destination.words, EncodedWords(*second));
  }

  const uint64_t losses = losses_;
  while (true) {
    RETURN_IF_ERROR(closed_);
    // The task may depend on one that has failed with the daemon.
    RETURN_IF_ERROR(LossSince(losses));
    if (!absence_.reason.ok()) {
      if (Clock::now() >= std::min(limit(), absence_.patience_ends)) return absence_.reason;
    } else if (TryReserve(task, admits)) {
      break;
    } else if (Clock::now() >= limit()) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the task queue stayed full for the whole time-out, with ",
                       entries_.size() - free_tickets_.size(), " tasks; try again later"));
    }
    Pause(std::min(limit(), Clock::now() + kLongestPause));
  }

  if (first != nullptr) {
    const auto encode = [&] {
      Encode(*first, ring_->arena.data() + task.transfer.source.offset);
      Encode(*second, ring_->arena.data() + task.transfer.destination.offset);
    };
    if (ipc::ArenaWordsOf(task) <= kShortSelectionWords) {
      encode();
    } else {
      unlock();
      encode();
      lock();
    }
  }
  absl::Status status =
      regions_.AnyUnfenced() ? AwaitFenced(task.ticket, limit()) : absl::OkStatus();
  status.Update(closed_);
  status.Update(LossSince(losses));
  if (!status.ok()) Recycle(task.ticket);
  return status;
}

TaskRing::Party TaskRing::PartyOf(const ipc::Task& task) {
  using enum ipc::TaskKind;
  if (task.kind == kAbort || task.kind == kRecover) return {0, 0, 0};
  if (task.stream != 0) return {1, task.stream, 0};
  if (task.kind == kOffer) return {2, 0, 0};
  if (task.kind == kOwnCall || task.kind == kResolve || task.kind == kCopy) return {3, 0, 0};
  return {4, task.transfer.endpoint, task.transfer.target};
}

bool TaskRing::TryReserve(ipc::Task& task, Admission admits) {
  const auto free = static_cast<uint32_t>(ipc::kTickets - entries_.size() + free_tickets_.size());
  const uint32_t words = ipc::ArenaWordsOf(task);
  if (free == 0 || words > free_words_ || !admits(free)) return false;
  // Beyond its first task, a party holds no more than it leaves free. So however many have stalled,
  // there is room for the next.
  const Party party = PartyOf(task);
  if (const auto share = shares_.find(party); share != shares_.end()) {
    const auto [held_tickets, held_words] = share->second;
    if (held_tickets >= free || (held_words != 0 && held_words + 2 * words > free_words_))
      return false;
  }
  if (words != 0) {
    const std::optional<uint64_t> offset = arena_.Allocate(words);
    if (!offset) return false;
    task.transfer.source.offset = static_cast<uint32_t>(*offset);
    task.transfer.destination.offset = task.transfer.source.offset + task.transfer.source.words;
  }
  Share& share = shares_[party];
  ++share.tickets;
  share.words += words;
  free_words_ -= words;
  if (free_tickets_.empty()) {
    free_tickets_.push_back(static_cast<uint32_t>(entries_.size()));
    entries_.emplace_back();
  }
  task.ticket = free_tickets_.back();
  free_tickets_.pop_back();
  entries_[task.ticket] = {.phase = Phase::kPreparing, .task = task};
  return true;
}

void TaskRing::Recycle(uint32_t ticket) {
  Entry& entry = entries_[ticket];
  if (entry.unfenced) regions_.MarkFenced(ticket);
  const uint32_t words = ipc::ArenaWordsOf(entry.task);
  if (words != 0) arena_.Free(entry.task.transfer.source.offset, words);
  free_words_ += words;
  const auto share = shares_.find(PartyOf(entry.task));
  share->second.words -= words;
  if (--share->second.tickets == 0) shares_.erase(share);
  entry.phase = Phase::kFree;
  free_tickets_.push_back(ticket);
}

absl::Status TaskRing::AwaitFenced(uint32_t ticket, Deadline deadline) {
  const std::vector<Range> memory = LocalMemory(entries_[ticket].task);
  while (closed_.ok() && regions_.IsUnfenced(memory)) {
    if (Clock::now() >= deadline) {
      return absl::DataLossError(
          "the transfer was refused: an earlier call left its memory unfenced, and npulinkd has "
          "not answered since; try again when the daemon runs");
    }
    Pause(std::min(deadline, Clock::now() + kLongestPause));
  }
  return absl::OkStatus();
}

void TaskRing::Send(const ipc::Task& task, TaskOwner* owner) {
  entries_[task.ticket].phase = Phase::kPending;
  entries_[task.ticket].owner = owner;
  ring_->tickets[task.ticket].store(ipc::TicketState::kQueued, std::memory_order_relaxed);
  Post(task);
}

void TaskRing::Post(const ipc::Task& task) {
  // There is always room. A ticket has at most one task and one cancel or resume in the ring, since
  // those are only for a task that the daemon has taken.
  ring_->tasks[submitted_ % ipc::kTaskRingSize] = task;
  ring_->tasks_submitted.store(++submitted_);
  must_wake_ = true;
}

void TaskRing::Resume(uint32_t ticket, const absl::Status& result) {
  if (!result.ok()) ipc::SetErrorText(*ring_, ticket, result.message());
  Post({.kind = ipc::TaskKind::kResume,
        .detail = static_cast<uint16_t>(result.code()),
        .ticket = ticket});
}

std::string TaskRing::ReplyTo(const ipc::Task& task) const {
  return DecodeReply({ring_->arena.data() + task.transfer.reply.offset, task.transfer.reply.words});
}

bool TaskRing::Await(Deadline deadline, absl::FunctionRef<bool()> done) {
  while (!done()) {
    if (!closed_.ok()) return false;
    if (Clock::now() >= deadline) {
      // A result that arrived while this thread was held up still counts.
      ReadCompletions();
      return done();
    }
    Pause(deadline);
  }
  return true;
}

void TaskRing::Pause(Deadline until) {
  const uint32_t seen = signals_seen_;
  unlock();
  AwaitChange(ring_->completed.count, seen, ring_->completed.sleepers, until);
  lock();
}

void TaskRing::ReadCompletions() {
  signals_seen_ = ring_->completed.count.load();
  if (!closed_.ok()) return;
  const uint32_t posted = ring_->completions_posted.load();
  for (; completions_read_ != posted; ++completions_read_) {
    Complete(ipc::Completion(ring_->completions[completions_read_ % ipc::kCompletionRingSize]));
  }
}

void TaskRing::Complete(const ipc::Completion& completion) {
  if (completion.ticket >= entries_.size()) return;
  const Entry& entry = entries_[completion.ticket];
  if (entry.phase != Phase::kPending) return;
  if (entry.owner != nullptr) {
    const auto& text = ring_->error_texts[completion.ticket];
    entry.owner->OnCompletion(entry.task, completion,
                              completion.code == 0
                                  ? absl::OkStatus()
                                  : absl::Status(static_cast<absl::StatusCode>(completion.code),
                                                 {text.data(), strnlen(text.data(), text.size())}));
  }
  if (completion.verdict != ipc::Verdict::kClientsTurn) Recycle(completion.ticket);
}

bool TaskRing::Withdraw(uint32_t ticket) const {
  ipc::TicketState state = ring_->tickets[ticket].load();
  while (state != ipc::TicketState::kBegun && state != ipc::TicketState::kHeld) {
    if (ring_->tickets[ticket].compare_exchange_weak(state, ipc::TicketState::kWithdrawn))
      return true;
  }
  return false;
}

bool TaskRing::Cancel(uint32_t ticket, bool timed_out) {
  const ipc::TaskKind kind = entries_[ticket].task.kind;
  if (!timed_out && (kind == ipc::TaskKind::kOffer || kind == ipc::TaskKind::kClaim)) {
    auto state = ipc::TicketState::kQueued;
    if (ring_->tickets[ticket].compare_exchange_strong(state, ipc::TicketState::kCancelled))
      return true;
  }
  if (Withdraw(ticket)) return false;
  Post({.kind = ipc::TaskKind::kCancel,
        .detail = timed_out ? uint16_t{0} : uint16_t{1},
        .ticket = ticket});
  return true;
}

absl::Status TaskRing::GiveUp(uint32_t ticket) {
  if (Withdraw(ticket)) return absl::OkStatus();
  const std::vector<Range> memory = LocalMemory(entries_[ticket].task);
  if (memory.empty()) {
    return absl::DeadlineExceededError(
        "npulinkd stopped answering; see whether it is stopped or overloaded");
  }
  entries_[ticket].unfenced = true;
  regions_.MarkUnfenced(ticket, memory);
  return absl::DataLossError(
      "the transfer is unfenced: npulinkd stopped answering in the middle of it, and may still "
      "touch its memory; leave that memory alone until the daemon runs again or has ended");
}

void TaskRing::EndLocally(uint32_t ticket, ipc::Verdict verdict, const absl::Status& reason) {
  // Bytes that were on their way may still land at the other end.
  const bool pushing = entries_[ticket].task.kind == ipc::TaskKind::kPush &&
                       ring_->tickets[ticket].load() == ipc::TicketState::kBegun;
  const absl::Status result =
      pushing ? ipc::UnfencedPush(reason.ok() ? loss_.message() : reason.message()) : reason;
  ipc::SetErrorText(*ring_, ticket, result.message());
  Complete({ticket, verdict, static_cast<uint16_t>(result.code())});
}

void TaskRing::Suspend(Absence absence) {
  const base::Lock lock(*this);
  if (!std::exchange(absence_, std::move(absence)).reason.ok()) return;
  loss_ = absence_.reason;
  ++losses_;
  if (listener_ != nullptr) listener_->OnDaemonLost(loss_);
  for (const Entry& entry : entries_) {
    if (entry.phase != Phase::kPending) continue;
    // What is left of a stream's tasks is an abort or a recovery, whose work is done.
    EndLocally(entry.task.ticket, ipc::Verdict::kEnded,
               entry.task.stream != 0 ? absl::OkStatus() : loss_);
  }
  // The next daemon counts on from these.
  ring_->tasks_taken.store(submitted_);
  ring_->daemon_polling.store(0);
  completions_read_ = ring_->completions_posted.load();
  ring_->completed.Signal();
}

void TaskRing::Reopen() {
  const base::Lock lock(*this);
  absence_ = {};
}

void TaskRing::Close(absl::Status reason) {
  const base::Lock lock(*this);
  closed_ = std::move(reason);
  if (listener_ != nullptr) listener_->OnClosed();
  for (const Entry& entry : entries_) {
    if (entry.phase != Phase::kPending || entry.task.stream != 0) continue;
    EndLocally(entry.task.ticket, ipc::Verdict::kEnded, closed_);
  }
  ring_->completed.Signal();
}

void TaskRing::AwaitPushes(Deadline deadline) {
  const base::Lock lock(*this);
  // The loop counts, because the table may grow while the lock is let go.
  // NOLINTNEXTLINE(modernize-loop-convert)
  for (uint32_t ticket = 0; ticket < entries_.size(); ++ticket) {
    Await(deadline, [this, ticket] {
      AssertHeld();
      const Entry& entry = entries_[ticket];
      return entry.phase != Phase::kPending || entry.owner == nullptr ||
             entry.task.kind != ipc::TaskKind::kPush;
    });
  }
}

std::vector<Range> TaskRing::LocalMemory(const ipc::Task& task) const {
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
      local = task.transfer.source;
      break;
    case ipc::TaskKind::kOffer:
    case ipc::TaskKind::kClaim:
      local = task.transfer.blocks;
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
