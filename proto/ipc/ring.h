// The memory through which a session's tasks, their results and its staged bytes pass.
//
// It starts as zeros. Counters only grow and wrap around; an entry's place is its counter modulo
// the ring's size. The client can write to all of it at any time, so the daemon copies whatever it
// reads before checking it, and never trusts a value that it wrote there itself.

#ifndef NPULINK_PROTO_IPC_RING_H_
#define NPULINK_PROTO_IPC_RING_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace npulink::ipc {

inline constexpr uint32_t kClientProtocolVersion = 1;

// A task holds a ticket from its submission until its completion is read.
inline constexpr uint32_t kTickets = 16384;
// Twice that, for the entries that act on another task.
inline constexpr uint32_t kTaskRingSize = 2 * kTickets;
inline constexpr size_t kErrorTextBytes = 512;
inline constexpr uint32_t kArenaWords = uint32_t{8} << 20;

enum class TaskKind : uint32_t {
  kCancel = 1,  // Ends the task that holds the ticket as timed out. Has no completion of its own.
  kPull = 2,
  kPush = 3,
  kCopy = 4,
};

// Words of the arena that hold an encoded selection.
struct ArenaSpan {
  uint32_t offset = 0;
  uint32_t words = 0;
};

struct Task {
  TaskKind kind{};
  uint32_t ticket = 0;
  uint32_t endpoint = 0;
  // Counts from the task's start. 0 means none.
  uint32_t timeout_ms = 0;
  // The cluster id of the link.
  uint64_t target = 0;
  // Regions with a greater id were added after the task, and are not its own.
  uint64_t newest_region = 0;
  ArenaSpan source;
  ArenaSpan destination;
  std::array<uint64_t, 2> reserved{};
};
static_assert(sizeof(Task) == 64);

// The daemon moves a ticket from queued to claimed before it touches any memory for the task, and
// the client from queued to withdrawn when it gives up. Whoever is first decides.
enum class TicketState : uint32_t { kQueued = 1, kClaimed = 2, kWithdrawn = 3 };

struct Completion {
  uint32_t ticket = 0;
  // An absl::StatusCode. Unless it is 0, the ticket's error text says more.
  uint32_t code = 0;
};

// Private memory passes through slots: the first half towards the daemon, the second from it.
inline constexpr uint32_t kStagingSlots = 256;
inline constexpr uint32_t kStagingSlotBytes = 256 << 10;
inline constexpr uint32_t kStagingPieces = 1024;

constexpr bool IsFilledByClient(uint32_t slot) { return slot < kStagingSlots / 2; }

// Asks the client to copy between pieces of its memory and a slot, from `slot_offset` on.
struct StagingOrder {
  struct Piece {
    uint64_t address;
    uint64_t length;
  };

  uint32_t slot_offset;
  uint32_t piece_count;
  // Set by the client if a piece is no longer registered.
  std::atomic<uint32_t> refused;
  std::array<Piece, kStagingPieces> pieces;
};

// Each counter has a cache line of its own.
struct alignas(64) Counter : std::atomic<uint32_t> {};

struct SessionRing {
  Counter tasks_submitted;
  Counter tasks_taken;
  // While this is 0, the client rings the doorbell after it submits or serves.
  Counter daemon_polling;
  // A futex, woken if `completion_sleepers` is not 0.
  Counter completions_posted;
  Counter completion_sleepers;
  // A futex, woken if `order_sleepers` is not 0.
  Counter orders_posted;
  Counter order_sleepers;
  Counter orders_served;

  std::array<Task, kTaskRingSize> tasks;
  std::array<std::atomic<TicketState>, kTickets> tickets;
  std::array<Completion, kTickets> completions;
  std::array<std::array<char, kErrorTextBytes>, kTickets> error_texts;
  std::array<uint64_t, kArenaWords> arena;

  // Slot numbers, in the order in which they are to be served.
  std::array<std::atomic<uint32_t>, kStagingSlots> order_queue;
  std::array<StagingOrder, kStagingSlots> orders;
  // Aligned to the largest page size, which also makes the whole a number of pages.
  alignas(65536) std::array<std::array<std::byte, kStagingSlotBytes>, kStagingSlots> slots;
};

}  // namespace npulink::ipc

#endif  // NPULINK_PROTO_IPC_RING_H_
