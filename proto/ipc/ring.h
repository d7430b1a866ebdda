// The memory through which a session's tasks, their results and its staged bytes pass.
//
// It starts as zeros, and outlasts a restart of the daemon, which counts on from what it finds.
// Counters only grow and wrap around; an entry's place is its counter modulo
// the ring's size. The client can write to all of it at any time, so the daemon copies whatever it
// reads before checking it, and never trusts a value that it wrote there itself.

#ifndef NPULINK_PROTO_IPC_RING_H_
#define NPULINK_PROTO_IPC_RING_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "absl/strings/string_view.h"
#include "proto/base/futex.h"
#include "proto/ipc/link_record.h"
#include "proto/ipc/records.h"

namespace npulink::ipc {

inline constexpr uint32_t kClientProtocolVersion = 2;

// A task holds a ticket from its submission until its completion is read.
inline constexpr uint32_t kTickets = 32768;
// Twice that, for the entries that act on another task.
inline constexpr uint32_t kTaskRingSize = 2 * kTickets;
// Twice too, since a host function has two.
inline constexpr uint32_t kCompletionRingSize = 2 * kTickets;
inline constexpr size_t kErrorTextBytes = 512;
inline constexpr size_t kMaxCallBytes = 64 << 10;
inline constexpr uint32_t kArenaWords = uint32_t{8} << 20;

enum class TaskKind : uint8_t {
  // These act on the task that holds the ticket, and have no completion of their own.
  kCancel = 1,  // Ends it as timed out, or as cancelled if `detail` is 1.
  kResume = 2,  // Ends a host function, with the code in `detail` and the ticket's error text.

  // These overtake the stream's tasks. They complete at once, perhaps before those that they end.
  kAbort = 3,
  kRecover = 4,  // For the stream's whole context.

  // These use `transfer`. A reduction is in `detail`.
  kPull = 5,
  kPush = 6,
  kCopy = 7,
  kCheck = 8,  // Of the remote `source`.
  kSignal = 9,
  kWaitSignal = 10,

  // These use `memory`.
  kCopyMemory = 11,  // From the address in `value`. A reduction is in `detail`.
  kFill = 12,
  kWriteValue = 13,
  kAddValue = 14,
  kWaitValue = 15,  // The comparison is in `detail`.

  kRecord = 16,
  kWaitRecord = 17,  // Uses `record`.
  kHostFunction = 18,

  // These use `transfer`, and the messages of call.proto.
  kCall = 19,     // The request is a Call, and the reply a Reply.
  kOwnCall = 20,  // This is a call to the task's own endpoint.
  kResolve = 21,  // The reply is the target's handle, if that channel is ready.
  kOffer = 22,    // The terms are OfferTerms, and the time-out is the lease.
  kClaim = 23,    // The terms are ClaimTerms.
};

// The values are those of npulink::Comparison.
enum class Comparison : uint16_t { kAtLeast = 0, kEqual = 1, kAnd = 2, kNor = 3 };

// Words of the arena that hold an encoded selection, or a message after a word with its size.
struct ArenaSpan {
  uint32_t offset = 0;
  uint32_t words = 0;
};

// This bit is set in the handle of a link, which the daemon chooses, and never in that of a keyed
// channel.
inline constexpr uint64_t kLinkHandleBit = uint64_t{1} << 63;

struct TransferOperands {
  uint32_t endpoint;
  uint32_t signal;
  // The cluster id of a link, or the handle of any channel.
  uint64_t target;
  // A signal fails if more of its stream's tasks than this have failed, and a chained transfer if
  // one of those further failures was on its channel.
  uint64_t reported_failures;
  // A transfer has a source and a destination, a call a request and room for its reply, and a
  // hand-over a selection of blocks and its terms. A claim's terms are the room for its reply too.
  union {
    ArenaSpan source{};
    ArenaSpan request;
    ArenaSpan blocks;
  };
  union {
    ArenaSpan destination{};
    ArenaSpan reply;
    ArenaSpan terms;
  };
};

// These name memory that the client allocated through npulink.
struct MemoryOperands {
  uint64_t address;
  uint64_t length;
  uint64_t value;
};

// These stand in place of the ticket of a record whose completion the client has read.
inline constexpr uint32_t kRecordReached = kTickets;
inline constexpr uint32_t kRecordDropped = kTickets + 1;

struct Task {
  // It may run beside the transfers before it that say so too.
  static constexpr uint8_t kOverlap = 1;
  static constexpr uint8_t kByHandle = 2;
  static constexpr uint8_t kChecksum = 4;
  // A byte that the destination names twice gets the later piece. Without this it is refused.
  static constexpr uint8_t kLastWins = 8;
  static constexpr uint8_t kChained = 16;

  TaskKind kind{};
  uint8_t flags = 0;
  uint16_t detail = 0;
  uint32_t ticket = 0;
  // A task on no stream, 0, starts at once.
  uint32_t stream = 0;
  // Counts from the task's start. 0 means none.
  uint32_t timeout_ms = 0;
  // Regions with a greater id were added after the task, and are not its own.
  uint64_t newest_region = 0;
  union {
    TransferOperands transfer{};
    MemoryOperands memory;
    // The ticket of the record to wait for.
    uint32_t record;
  };
};
static_assert(sizeof(Task) == 64);

constexpr bool UsesMemoryOperands(TaskKind kind) {
  return kind >= TaskKind::kCopyMemory && kind <= TaskKind::kWaitValue;
}

constexpr uint32_t ArenaWordsOf(const Task& task) {
  const bool uses_arena = (task.kind >= TaskKind::kPull && task.kind <= TaskKind::kCheck) ||
                          (task.kind >= TaskKind::kCall && task.kind <= TaskKind::kClaim);
  return uses_arena ? task.transfer.source.words + task.transfer.destination.words : 0;
}

// The daemon moves a ticket to begun before it touches any memory for the task, and the client to
// withdrawn when it gives up. Whoever is first decides. A cancelled task is begun and then ended at
// once, so that the other end of its hand-over hears of it. A held task has begun, and is an offer
// whose lease a reservation holds.
enum class TicketState : uint32_t {
  kQueued = 1,
  kBegun = 2,
  kWithdrawn = 3,
  kCancelled = 4,
  kHeld = 5
};

enum class Verdict : uint16_t {
  kEnded = 0,
  // It has failed in stop mode.
  kStoppedContext = 1,
  // An abort or a stop has ended it, which is no failure of its own.
  kDropped = 2,
  // A host function is to run. It keeps its ticket, and another completion follows.
  kClientsTurn = 3,
};

struct Completion {
  uint32_t ticket = 0;
  Verdict verdict{};
  // An absl::StatusCode. Unless it is 0, the ticket's error text says more.
  uint16_t code = 0;
  // The time goes by CLOCK_MONOTONIC.
  int64_t time_ns = 0;
};

// Private memory passes through slots: the first half towards the daemon, the second from it.
inline constexpr uint32_t kStagingSlots = 256;
inline constexpr uint32_t kStagingSlotBytes = 256 << 10;
inline constexpr uint32_t kStagingPieces = 1024;

constexpr bool IsFilledByClient(uint32_t slot) { return slot < kStagingSlots / 2; }

// The client moves an order from posted to claimed before it touches any memory for it, and the
// daemon from posted to withdrawn when its transfer has ended. Whoever is first decides.
enum class OrderState : uint32_t {
  kPosted = 1,
  kClaimed = 2,
  kWithdrawn = 3,
  // The rest are the client's answers.
  kServed = 4,
  kLate = 5,
  kUnregistered = 6,
  // The memory is registered, but no longer mapped as it was.
  kUnmapped = 7,
};

// Asks the client to copy between pieces of its memory and a slot, from `slot_offset` on.
struct StagingOrder {
  struct Piece {
    uint64_t address;
    uint64_t length;
  };

  uint32_t slot_offset;
  uint32_t piece_count;
  // The transfer's, by CLOCK_MONOTONIC.
  int64_t deadline_ns;
  std::atomic<OrderState> state;
  std::array<Piece, kStagingPieces> pieces;
};

// Each counter has a cache line of its own.
struct alignas(64) Counter : std::atomic<uint32_t> {};

// A futex on which threads of the client sleep. Either process may signal it.
struct WakeUp {
  void Signal() {
    count.fetch_add(1);
    if (sleepers.load() != 0) base::FutexWakeAll(count);
  }

  Counter count;
  Counter sleepers;
};

struct SessionRing {
  Counter tasks_submitted;
  Counter tasks_taken;
  // While this is 0, the client sets it and rings the doorbell after it submits or serves.
  Counter daemon_polling;
  Counter completions_posted;
  // The daemon signals this after it has posted completions.
  WakeUp completed;
  // It signals this too if one of them may start a callback: a failure, a host function's turn, or
  // any at all while `notices_wanted` is not 0.
  WakeUp notices;
  Counter notices_wanted;
  // A futex, woken if `order_sleepers` is not 0.
  Counter orders_posted;
  Counter order_sleepers;
  Counter orders_served;
  Counter journal_slots_used;

  std::array<Task, kTaskRingSize> tasks;
  std::array<std::atomic<TicketState>, kTickets> tickets;
  std::array<Completion, kCompletionRingSize> completions;
  std::array<std::array<char, kErrorTextBytes>, kTickets> error_texts;
  std::array<uint64_t, kArenaWords> arena;

  // Slot numbers, in the order in which they are to be served.
  std::array<std::atomic<uint32_t>, kStagingSlots> order_queue;
  std::array<StagingOrder, kStagingSlots> orders;
  // Only daemons write and read it.
  std::array<LinkRecord, kJournalSlots> journal;
  ConsumedLabels consumed_labels;
  ModeRecords modes;
  NoteSlots notes;
  // The slots lie in huge pages, and begin in the middle of a small one. The kernel's copy is five
  // times slower on AMD's cores if its destination is just past its source within a page, and
  // malloc's large blocks begin 16 bytes into one.
  alignas(2 << 20) std::array<std::byte, 2048> skew;
  std::array<std::array<std::byte, kStagingSlotBytes>, kStagingSlots> slots;
};

inline void SetErrorText(SessionRing& ring, uint32_t ticket, absl::string_view text) {
  auto& place = ring.error_texts[ticket];
  place[text.copy(place.data(), place.size() - 1)] = '\0';
}

}  // namespace npulink::ipc

#endif  // NPULINK_PROTO_IPC_RING_H_
