// The sending half of a tcp lane. Payload goes from the windows straight to the socket.

#ifndef NPULINK_DRIVER_TCP_FRAME_WRITER_H_
#define NPULINK_DRIVER_TCP_FRAME_WRITER_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "driver/fair_queue.h"
#include "driver/tcp/frame.h"
#include "driver/transport.h"

namespace npulink::driver::tcp {

class FrameWriter {
 public:
  // Messages and reads keep their order, and go ahead of any data that is not yet on its way.
  void AddMessage(absl::string_view message);
  void AddRead(const Chunk& chunk);
  void AddData(const Chunk& chunk, Window source);

  // Drops the transfer's windows. A frame that is half sent is padded and marked as spoiled.
  void Cancel(uint64_t transfer);

  bool idle() const { return unsent_.empty() && control_.empty() && replies_.empty(); }

  // Makes one system call, unless idle. False if the socket is full.
  absl::StatusOr<bool> Write(int socket);

 private:
  struct Reply {
    Chunk chunk;
    Window source;
  };

  void AddControl(const FrameHeader& header);
  void StartBatch();

  std::string control_;
  FairQueue<Reply> replies_;

  // The batch on its way: control frames, then at most one data frame and its verdict.
  std::string batch_control_;
  FrameHeader data_header_;
  FrameHeader verdict_;
  Window source_;
  Spans batch_;
  absl::Span<iovec> unsent_;
};

}  // namespace npulink::driver::tcp

#endif  // NPULINK_DRIVER_TCP_FRAME_WRITER_H_
