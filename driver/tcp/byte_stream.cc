#include "driver/tcp/byte_stream.h"

#include <sys/socket.h>

#include <cerrno>
#include <climits>

#include "driver/spans.h"

namespace npulink::driver::tcp {

absl::StatusOr<ByteStream::Received> ByteStream::Receive(absl::Span<const iovec> room) {
  room = room.subspan(0, IOV_MAX);
  const ssize_t received = readv(socket_, room.data(), static_cast<int>(room.size()));
  if (received < 0 && errno == EAGAIN) return Received{};
  if (received < 0) return absl::ErrnoToStatus(errno, "cannot receive");
  if (received == 0) return absl::UnavailableError("the connection was closed");
  const auto bytes = static_cast<size_t>(received);
  return Received{bytes, bytes == SizeOf(room)};
}

absl::StatusOr<bool> ByteStream::Send(absl::Span<iovec>& spans, const iovec* /*payload*/,
                                      bool more) {
  const msghdr message{.msg_iov = spans.data(),
                       .msg_iovlen = std::min<size_t>(spans.size(), IOV_MAX)};
  const ssize_t sent = sendmsg(socket_, &message, MSG_NOSIGNAL | (more ? MSG_MORE : 0));
  if (sent < 0 && errno == EAGAIN) return false;
  if (sent < 0) return absl::ErrnoToStatus(errno, "cannot send");
  Consume(spans, sent);
  return true;
}

}  // namespace npulink::driver::tcp
