// Hands pages to a socket by reference, through a pipe, which spares the sender its copy.
//
// The kernel reads such pages at any time until the other end has them, so what arrives counts only
// once the sender has confirmed that they were held throughout.

#ifndef NPULINK_DRIVER_TCP_PAGE_LENDER_H_
#define NPULINK_DRIVER_TCP_PAGE_LENDER_H_

#include "absl/status/statusor.h"
#include "driver/spans.h"
#include "proto/base/unique_fd.h"

namespace npulink::driver::tcp {

// The thread must block or ignore SIGPIPE.
class PageLender {
 public:
  // Opens the pipe on first use. False if pages cannot be lent here.
  bool Works();
  // While it is empty: takes what fits from the front of `spans`. If that fails, it works no more.
  void Take(absl::Span<iovec>& spans);
  // Passes on what it has taken. `more` says that further bytes follow at once. False if the socket
  // is full.
  absl::StatusOr<bool> Pour(int socket, bool more);

  bool empty() const { return bytes_ == 0; }

 private:
  bool tried_ = false;
  base::UniqueFd read_end_;
  base::UniqueFd write_end_;
  size_t bytes_ = 0;
};

}  // namespace npulink::driver::tcp

#endif  // NPULINK_DRIVER_TCP_PAGE_LENDER_H_
