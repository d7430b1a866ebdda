// The sending half of a tcp lane. Payload goes from the windows straight to the stream.

#ifndef NPULINK_DRIVER_TCP_FRAME_WRITER_H_
#define NPULINK_DRIVER_TCP_FRAME_WRITER_H_

#include <map>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "driver/runtime/fair_queue.h"
#include "driver/tcp/byte_stream.h"
#include "driver/tcp/frame.h"
#include "driver/tcp/page_lender.h"
#include "driver/transport.h"

namespace npulink::driver::tcp {

class FrameWriter {
 public:
  // Messages and reads keep their order, and go ahead of any data that is not yet on its way.
  void AddMessage(absl::string_view message);
  void AddRead(const Chunk& chunk);
  void AddData(const Chunk& chunk, Window source);
  // For a lent chunk: this end has it; and the other end has it, which frees its window.
  void AddReceipt(uint64_t transfer, uint64_t offset);
  void OnReceipt(uint64_t transfer, uint64_t offset);

  // Drops the transfer's windows. A frame that is half sent is padded, and never counts.
  void Cancel(uint64_t transfer);

  bool idle(const ByteStream& stream) const {
    return between_batches() && control_.empty() && replies_.empty() && stream.flushed();
  }
  // Sends at most one batch. False if the socket is full.
  absl::StatusOr<bool> Write(ByteStream& stream);

 private:
  struct Reply {
    Chunk chunk;
    Window source;
  };

  bool between_batches() const { return unsent_.empty() && unlent_.empty() && lender_.empty(); }
  void AddControl(const FrameHeader& header);
  void StartBatch(bool may_lend);
  absl::StatusOr<bool> Lend(int socket);

  std::string control_;
  FairQueue<Reply> replies_;
  // The sources of lent chunks that have no receipt yet, by transfer and offset.
  std::map<std::pair<uint64_t, uint64_t>, std::shared_ptr<void>> lent_;

  // The batch on its way: control frames, then at most one data frame.
  std::string batch_control_;
  FrameHeader data_header_;
  FrameHeader verdict_;
  std::shared_ptr<void> copied_source_;
  std::vector<iovec> batch_;
  // Parts of it. What is to be lent follows what is to be copied.
  absl::Span<iovec> payload_;
  absl::Span<iovec> unsent_;
  absl::Span<iovec> unlent_;
  PageLender lender_;
};

}  // namespace npulink::driver::tcp

#endif  // NPULINK_DRIVER_TCP_FRAME_WRITER_H_
