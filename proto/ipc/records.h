// What a daemon has acknowledged on a client's behalf. It lies in the client's own memory, and is
// written there before the acknowledgement goes out, so it outlasts the daemon.

#ifndef NPULINK_PROTO_IPC_RECORDS_H_
#define NPULINK_PROTO_IPC_RECORDS_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace npulink::ipc {

// A queue from the daemon to the client.
template <typename Entry, uint32_t kSize>
struct RecordQueue {
  // Only the daemon calls this. False if the queue is full.
  bool Append(const Entry& entry) {
    const uint32_t end = posted.load();
    if (end - taken.load() >= kSize) return false;
    entries[end % kSize] = entry;
    posted.store(end + 1);
    return true;
  }

  // One thread of the client at a time may call this.
  template <typename Take>
  void TakeAll(Take take) {
    const uint32_t end = posted.load();
    for (uint32_t next = taken.load(); next != end; ++next) take(entries[next % kSize]);
    taken.store(end);
  }

  std::atomic<uint32_t> posted;
  std::atomic<uint32_t> taken;
  std::array<Entry, kSize> entries;
};

inline constexpr uint32_t kMaxLabels = 65536;
// The ids of the labels that peers have consumed. The client drains it before it adds a label.
using ConsumedLabels = RecordQueue<uint64_t, kMaxLabels>;

struct ModeRecord {
  uint32_t stream;
  uint32_t context;
  uint32_t stops;
};
// The failure modes that were set, by the client or by an operator. A stream's is set only once,
// and the client drains the queue before it adds a stream.
using ModeRecords = RecordQueue<ModeRecord, 32768>;

inline constexpr size_t kMaxNoteBytes = 4096;
inline constexpr uint32_t kNoteSlots = 16384;

// The notes that the session's endpoints have not read. The daemon fills a slot, and the client
// frees it.
struct NoteSlots {
  struct Header {
    // This is 0 in a free slot. The daemon writes it last.
    std::atomic<uint32_t> endpoint;
    uint32_t size;
    // Counts the session's notes from 1.
    uint64_t number;
  };

  // Every note up to this number is in its slot, or has been read.
  std::atomic<uint64_t> newest;
  // It moves on when the client has freed some.
  std::atomic<uint32_t> takes;
  // No slot from this one on has ever been filled.
  std::atomic<uint32_t> used;
  std::array<Header, kNoteSlots> headers;
  std::array<std::array<char, kMaxNoteBytes>, kNoteSlots> texts;
};

}  // namespace npulink::ipc

#endif  // NPULINK_PROTO_IPC_RECORDS_H_
