// What the packets of a roce lane hold: records, each a little-endian header and maybe a body.
//
//   lent:    kAsk ->, <- kGrant, one-sided reads, kDone ->, <- kHeld or kSpoiled
//   copied:  kAsk or kAskCopy ->, <- kData ...

#ifndef NPULINK_DRIVER_ROCE_RECORDS_H_
#define NPULINK_DRIVER_ROCE_RECORDS_H_

#include <cstdint>
#include <deque>
#include <string>

#include "driver/transport.h"

namespace npulink::driver::roce {

inline constexpr uint32_t kMaxChunkBytes = 2 << 20;

struct Record {
  enum class Kind : uint32_t {
    kPart = 1,     // The start of the body of the next record of another kind.
    kMessage = 2,  // The body is the message.
    kAsk = 3,      // For the chunk, whose length is `number`.
    kAskCopy = 4,  // The same, from an end that will not read it by itself.
    kData = 5,     // The body is the chunk's bytes from `number` on, copied while they were held.
    kGrant = 6,    // The body is the chunk's Pieces, and `number` names the grant.
    kDone = 7,     // No read of that grant is running, and none will be.
    kHeld = 8,     // The source was held from the grant until kDone.
    kSpoiled = 9,  // It was not.
  };

  Kind kind{};
  uint32_t body_bytes = 0;
  uint64_t transfer = 0;
  uint64_t offset = 0;
  uint64_t number = 0;
};
static_assert(sizeof(Record) == 32);

struct Piece {
  uint64_t address;
  uint32_t length;
  uint32_t key;
};

// A small chunk is copied sooner than granted and confirmed, and tiny pieces sooner than posted.
inline bool IsWorthLending(const Chunk& chunk, const Window& window) {
  return chunk.length >= (16 << 10) && chunk.length / window.spans.size() >= (2 << 10);
}

// Records that wait for room in a packet, in order.
class Outbox {
 public:
  bool empty() const { return waiting_.empty(); }
  void Add(const Record& record, absl::string_view body = {});
  // Moves what fits into the front of `room`, and leaves the rest of it.
  void Fill(absl::Span<char>& room);

 private:
  std::deque<std::pair<Record, std::string>> waiting_;
  // This much of the first record's body has been sent.
  size_t sent_ = 0;
};

// Both move the front of `room` past what they write.
void Put(absl::Span<char>& room, const void* data, size_t bytes);
inline void Put(absl::Span<char>& room, const Record& record) {
  Put(room, &record, sizeof(record));
}

absl::Status MalformedRecord();

}  // namespace npulink::driver::roce

#endif  // NPULINK_DRIVER_ROCE_RECORDS_H_
