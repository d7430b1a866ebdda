#include "client/core/task_ring.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/ipc/selection.h"
#include "proto/ipc/status_macros.h"

namespace npulink::internal {
namespace {

// How long after a task's deadline the daemon's own verdict, which names the cause, may take.
constexpr std::chrono::milliseconds kVerdictGrace{50};
constexpr std::chrono::milliseconds kCancelGrace{250};
constexpr std::chrono::milliseconds kLongestPause{2};

// A cache line, so that two threads never encode into the same one.
constexpr uint64_t kArenaGrainWords = 8;

static_assert(sizeof(Range) == 2 * sizeof(uint64_t));
static_assert(2 * ipc::kMaxSelectionWords <= ipc::kArenaWords);

absl::StatusOr<uint32_t> EncodedWords(const Selection& selection) {
  size_t words = 0;
  if (const auto* ranges = std::get_if<absl::Span<const Range>>(&selection)) {
    words = ipc::kPartHeaderWords + 2 * ranges->size();
  } else {
    for (const Blocks& blocks : std::get<absl::Span<const Blocks>>(selection)) {
      words += ipc::kPartHeaderWords + blocks.indices.size();
    }
  }
  if (words <= ipc::kMaxSelectionWords) return static_cast<uint32_t>(words);
  return absl::InvalidArgumentError(
      "a transfer lists at most 1,048,576 ranges or 2,097,152 blocks on each side; split it");
}

uint64_t* EncodePart(const ipc::PartHeader& header, const void* list, uint64_t* out) {
  std::memcpy(out, &header, sizeof(header));
  out += ipc::kPartHeaderWords;
  if (header.list_words != 0) std::memcpy(out, list, header.list_words * sizeof(uint64_t));
  return out + header.list_words;
}

void Encode(const Selection& selection, uint64_t* out) {
  if (const auto* ranges = std::get_if<absl::Span<const Range>>(&selection)) {
    EncodePart({.kind = ipc::PartKind::kRanges, .list_words = 2 * ranges->size()}, ranges->data(),
               out);
    return;
  }
  for (const Blocks& blocks : std::get<absl::Span<const Blocks>>(selection)) {
    out = EncodePart({.kind = ipc::PartKind::kBlocks,
                      .flags = (blocks.all_tensors ? ipc::PartHeader::kAllTensors : 0) |
                               (blocks.whole_blocks ? ipc::PartHeader::kWholeBlocks : 0),
                      .list_words = blocks.indices.size(),
                      .cache = blocks.cache,
                      .first_tensor = blocks.first_tensor,
                      .tensor_count = blocks.tensor_count,
                      .offset = blocks.offset,
                      .length = blocks.length,
                      .stride = blocks.stride},
                     blocks.indices.data(), out);
  }
}

}  // namespace

TaskRing::TaskRing(const SharedRing& ring, RegionTable& regions)
    : ring_(ring), regions_(regions), arena_(ipc::kArenaWords, kArenaGrainWords) {}

absl::StatusOr<TaskRing::Ticket> TaskRing::Submit(const Transfer& transfer, Deadline deadline) {
  ipc::Task task{.kind = transfer.kind,
                 .endpoint = transfer.endpoint,
                 .target = transfer.cluster_id,
                 .newest_region = regions_.newest_region()};
  ASSIGN_OR_RETURN(task.source.words, EncodedWords(transfer.source));
  ASSIGN_OR_RETURN(task.destination.words, EncodedWords(transfer.destination));
  RETURN_IF_ERROR(Reserve(task, deadline));
  Encode(transfer.source, ring_->arena.data() + task.source.offset);
  Encode(transfer.destination, ring_->arena.data() + task.destination.offset);
  if (regions_.AnyUnfenced()) RETURN_IF_ERROR(AwaitFenced(task.ticket, deadline));

  task.timeout_ms = static_cast<uint32_t>(TimeLeft(deadline).count());
  ring_->tickets[task.ticket].store(ipc::TicketState::kQueued, std::memory_order_relaxed);
  {
    const std::lock_guard lock(mutex_);
    Publish(task);
  }
  ring_.WakeDaemon();
  return Ticket{task.ticket};
}

std::optional<absl::Status> TaskRing::Wait(Ticket ticket, Deadline until) {
  while (true) {
    // The clock comes first: a result that arrives while this thread is held up still counts.
    const bool last_look = Clock::now() >= until;
    uint32_t seen = 0;
    {
      const std::lock_guard lock(mutex_);
      if (auto result = TakeResult(static_cast<uint32_t>(ticket))) return result;
      seen = completions_read_;
    }
    if (last_look) return std::nullopt;
    AwaitChange(ring_->completions_posted, seen, ring_->completion_sleepers, until);
  }
}

absl::Status TaskRing::Abandon(Ticket ticket) {
  const auto number = static_cast<uint32_t>(ticket);
  std::unique_lock lock(mutex_);
  if (auto result = TakeResult(number)) return *result;
  auto queued = ipc::TicketState::kQueued;
  if (ring_->tickets[number].compare_exchange_strong(queued, ipc::TicketState::kWithdrawn)) {
    entries_[number].phase = Phase::kOrphaned;
    return absl::DeadlineExceededError(
        "npulinkd did not start the transfer within its time-out, and no byte has moved; see "
        "whether the daemon is stopped or overloaded");
  }

  Publish({.kind = ipc::TaskKind::kCancel, .ticket = number});
  lock.unlock();
  ring_.WakeDaemon();
  if (auto result = Wait(ticket, Clock::now() + kCancelGrace)) return *result;

  lock.lock();
  if (auto result = TakeResult(number)) return *result;
  entries_[number].phase = Phase::kOrphaned;
  regions_.MarkUnfenced(number, LocalMemory(number));
  return absl::DataLossError(
      "the transfer is unfenced: npulinkd stopped answering in the middle of it, and may still "
      "touch its memory; leave that memory alone until the daemon runs again or has ended");
}

absl::Status TaskRing::Run(const Transfer& transfer, Deadline deadline) {
  ASSIGN_OR_RETURN(const Ticket ticket, Submit(transfer, deadline));
  if (auto result = Wait(ticket, deadline + kVerdictGrace)) return *std::move(result);
  return Abandon(ticket);
}

void TaskRing::Collect() {
  const std::lock_guard lock(mutex_);
  ReadCompletions();
}

void TaskRing::Close(absl::Status reason) {
  const std::lock_guard lock(mutex_);
  ReadCompletions();
  closed_ = std::move(reason);
  for (uint32_t ticket = 0; ticket < entries_.size(); ++ticket) {
    if (entries_[ticket].phase == Phase::kOrphaned) Recycle(ticket);
  }
  InterruptForGood(ring_->completions_posted);
}

absl::Status TaskRing::Reserve(ipc::Task& task, Deadline deadline) {
  std::unique_lock lock(mutex_);
  while (true) {
    RETURN_IF_ERROR(closed_);
    if (free_tickets_.empty() && entries_.size() < ipc::kTickets) {
      free_tickets_.push_back(static_cast<uint32_t>(entries_.size()));
      entries_.emplace_back();
    }
    if (!free_tickets_.empty()) {
      if (const auto offset = arena_.Allocate(task.source.words + task.destination.words)) {
        task.ticket = free_tickets_.back();
        free_tickets_.pop_back();
        task.source.offset = static_cast<uint32_t>(*offset);
        task.destination.offset = task.source.offset + task.source.words;
        entries_[task.ticket] = {.phase = Phase::kPending,
                                 .source = task.source,
                                 .destination = task.destination,
                                 .kind = task.kind,
                                 .endpoint = task.endpoint};
        return absl::OkStatus();
      }
    }
    if (Clock::now() >= deadline) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the task queue stayed full for the whole time-out, with ",
                       entries_.size() - free_tickets_.size(), " tasks; try again later"));
    }
    Pause(lock, deadline);
  }
}

absl::Status TaskRing::AwaitFenced(uint32_t ticket, Deadline deadline) {
  std::unique_lock lock(mutex_);
  ReadCompletions();
  const std::vector<Range> memory = LocalMemory(ticket);
  while (closed_.ok() && regions_.IsUnfenced(memory)) {
    if (Clock::now() >= deadline) {
      Recycle(ticket);
      return absl::DataLossError(
          "the transfer was refused: an earlier call left its memory unfenced, and npulinkd has "
          "not answered since; try again when the daemon runs");
    }
    Pause(lock, deadline);
  }
  return absl::OkStatus();
}

void TaskRing::Pause(std::unique_lock<std::mutex>& lock, Deadline deadline) {
  const uint32_t seen = completions_read_;
  lock.unlock();
  AwaitChange(ring_->completions_posted, seen, ring_->completion_sleepers,
              std::min(deadline, Clock::now() + kLongestPause));
  lock.lock();
  ReadCompletions();
}

void TaskRing::Publish(const ipc::Task& task) {
  // There is always room. A ticket has at most one task and one cancel in the ring, since only a
  // task that the daemon has taken is cancelled.
  ring_->tasks[submitted_ % ipc::kTaskRingSize] = task;
  ring_->tasks_submitted.store(++submitted_);
}

void TaskRing::ReadCompletions() {
  if (!closed_.ok()) return;
  const uint32_t posted = ring_->completions_posted.load(std::memory_order_acquire);
  for (; completions_read_ != posted; ++completions_read_) {
    const ipc::Completion completion = ring_->completions[completions_read_ % ipc::kTickets];
    if (completion.ticket >= entries_.size()) continue;
    Entry& entry = entries_[completion.ticket];
    if (entry.phase == Phase::kOrphaned) {
      Recycle(completion.ticket);
    } else if (entry.phase == Phase::kPending) {
      entry.phase = Phase::kCompleted;
      entry.code = static_cast<absl::StatusCode>(completion.code);
    }
  }
}

std::optional<absl::Status> TaskRing::TakeResult(uint32_t ticket) {
  ReadCompletions();
  const Entry& entry = entries_[ticket];
  absl::Status result;
  if (entry.phase != Phase::kCompleted) {
    if (closed_.ok()) return std::nullopt;
    result = closed_;
  } else if (entry.code != absl::StatusCode::kOk) {
    const auto& text = ring_->error_texts[ticket];
    result = absl::Status(entry.code, {text.data(), strnlen(text.data(), text.size())});
  }
  Recycle(ticket);
  return result;
}

void TaskRing::Recycle(uint32_t ticket) {
  Entry& entry = entries_[ticket];
  if (entry.phase == Phase::kOrphaned) regions_.MarkFenced(ticket);
  arena_.Free(entry.source.offset, entry.source.words + entry.destination.words);
  entry.phase = Phase::kFree;
  free_tickets_.push_back(ticket);
}

std::vector<Range> TaskRing::LocalMemory(uint32_t ticket) const {
  const Entry& entry = entries_[ticket];
  // The destination follows the source, so the two also read as one run of parts.
  ipc::ArenaSpan local{entry.source.offset, entry.source.words + entry.destination.words};
  if (entry.kind == ipc::TaskKind::kPull) local = entry.destination;
  if (entry.kind == ipc::TaskKind::kPush) local = entry.source;
  const auto parts = ipc::DecodeSelection({ring_->arena.data() + local.offset, local.words});
  // Only a stray write to the ring can have spoilt them, and then any memory may be meant.
  if (!parts.ok()) return {{0, UINT64_MAX}};
  return regions_.Footprint(entry.endpoint, *parts);
}

}  // namespace npulink::internal
