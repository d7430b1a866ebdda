// The bytes of a tcp lane, below its frames.

#ifndef NPULINK_DRIVER_TCP_BYTE_STREAM_H_
#define NPULINK_DRIVER_TCP_BYTE_STREAM_H_

#include <sys/uio.h>

#include <cstddef>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace npulink::driver::tcp {

// No call waits, and each makes at most one system call.
class ByteStream {
 public:
  struct Received {
    size_t bytes = 0;
    // If it is false, nothing more comes before the socket's next event.
    bool maybe_more = false;
  };

  explicit ByteStream(int socket) : socket_(socket) {}
  virtual ~ByteStream() = default;

  // Fills the front of `room`, whose contents mean nothing after an error.
  virtual absl::StatusOr<Received> Receive(absl::Span<const iovec> room);

  // Takes what it can from the front of `spans`, and returns false if the socket is full. `payload`
  // may point to the span with which a chunk begins. `more` says that further bytes follow at once.
  virtual absl::StatusOr<bool> Send(absl::Span<iovec>& spans, const iovec* payload, bool more);
  // This says whether all that it has taken is in the socket. If not, Send goes on with that.
  virtual bool flushed() const { return true; }

  // If it is false, bytes may also be written straight to the socket.
  virtual bool encrypted() const { return false; }
  int socket() const { return socket_; }

 private:
  const int socket_;
};

}  // namespace npulink::driver::tcp

#endif  // NPULINK_DRIVER_TCP_BYTE_STREAM_H_
