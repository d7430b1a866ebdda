#include "driver/tcp/page_lender.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <utility>

#include "driver/tcp/frame.h"

namespace npulink::driver::tcp {

bool PageLender::Works() {
  std::array<int, 2> ends{};
  if (!std::exchange(tried_, true) && pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) == 0) {
    read_end_.reset(ends[0]);
    write_end_.reset(ends[1]);
    // A user who has used up fs.pipe-user-pages-soft gets only tiny pipes, which are slower than a
    // copy.
    if (fcntl(ends[1], F_SETPIPE_SZ, kMaxDataBytes) < 0) write_end_.reset();
  }
  return write_end_.valid();
}

void PageLender::Take(absl::Span<iovec>& spans) {
  const ssize_t taken = vmsplice(write_end_.get(), spans.data(),
                                 std::min<size_t>(spans.size(), IOV_MAX), SPLICE_F_NONBLOCK);
  // Some container runtimes forbid the call.
  if (taken <= 0) return write_end_.reset();
  bytes_ = taken;
  Consume(spans, taken);
}

absl::StatusOr<bool> PageLender::Pour(int socket, bool more) {
  const ssize_t sent = splice(read_end_.get(), nullptr, socket, nullptr, bytes_,
                              SPLICE_F_NONBLOCK | (more ? SPLICE_F_MORE : 0));
  if (sent < 0 && errno == EAGAIN) return false;
  if (sent < 0) return absl::ErrnoToStatus(errno, "cannot send");
  bytes_ -= sent;
  return true;
}

}  // namespace npulink::driver::tcp
