// The receiving half of a tcp lane. Payload goes from the stream straight to the windows.

#ifndef NPULINK_DRIVER_TCP_FRAME_READER_H_
#define NPULINK_DRIVER_TCP_FRAME_READER_H_

#include <array>
#include <map>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "driver/tcp/frame_writer.h"
#include "driver/transport.h"

namespace npulink::driver::tcp {

class FrameReader {
 public:
  // `writer` is the lane's other half, which gives and takes the receipts of lent chunks.
  FrameReader(Lane::Listener& listener, FrameWriter& writer)
      : listener_(listener), writer_(writer) {}

  // Says where a chunk goes when it comes. Any other is read into scratch memory.
  void Expect(const Chunk& chunk, Window destination);
  // Drops the transfer's windows, also in the middle of a frame.
  void Cancel(uint64_t transfer);

  // Receives once, and reports what that completes. False if it drained the stream.
  absl::StatusOr<bool> Read(ByteStream& stream);

 private:
  struct Expected {
    uint32_t length = 0;
    Window destination;
  };

  absl::Status ParseInbox();
  absl::Status BeginFrame(const FrameHeader& header);
  void DiscardPayload();
  // `bytes` more of the payload are in place.
  void AdvancePayload(size_t bytes);

  Lane::Listener& listener_;
  FrameWriter& writer_;
  // Both go by transfer and offset. The second are in place, but were lent.
  std::map<std::pair<uint64_t, uint64_t>, Expected> expected_;
  std::map<std::pair<uint64_t, uint64_t>, Expected> unconfirmed_;

  // The frame being received. It stays kData until its verdict comes.
  FrameHeader frame_;
  size_t payload_left_ = 0;
  std::vector<iovec> payload_;
  absl::Span<iovec> unfilled_;
  Window destination_;
  std::string message_;
  std::vector<std::byte> scratch_;

  // Headers, and whatever small payload comes with them.
  std::array<std::byte, 8 << 10> inbox_{};
  size_t inbox_size_ = 0;
};

}  // namespace npulink::driver::tcp

#endif  // NPULINK_DRIVER_TCP_FRAME_READER_H_
