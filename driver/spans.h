// Lists of memory spans, in the form that the kernel's vectored calls take.

#ifndef NPULINK_DRIVER_SPANS_H_
#define NPULINK_DRIVER_SPANS_H_

#include <sys/uio.h>

#include <algorithm>
#include <cstddef>
#include <vector>

#include "absl/types/span.h"

namespace npulink::driver {

using Spans = std::vector<iovec>;

inline size_t SizeOf(absl::Span<const iovec> spans) {
  size_t bytes = 0;
  for (const iovec& span : spans) bytes += span.iov_len;
  return bytes;
}

// Drops `bytes` from the front of `spans`, which must hold that many.
inline void Consume(absl::Span<iovec>& spans, size_t bytes) {
  while (bytes > 0) {
    iovec& front = spans.front();
    const size_t step = std::min(bytes, front.iov_len);
    front.iov_base = static_cast<std::byte*>(front.iov_base) + step;
    front.iov_len -= step;
    bytes -= step;
    if (front.iov_len == 0) spans.remove_prefix(1);
  }
}

// Calls `visit(to, from, length)` for each stretch that is contiguous in both lists, until one of
// them ends.
template <typename Visitor>
void ForEachStretch(absl::Span<const iovec> to, absl::Span<const iovec> from, Visitor visit) {
  size_t to_offset = 0;
  size_t from_offset = 0;
  while (!to.empty() && !from.empty()) {
    const size_t length =
        std::min(to.front().iov_len - to_offset, from.front().iov_len - from_offset);
    visit(static_cast<std::byte*>(to.front().iov_base) + to_offset,
          static_cast<const std::byte*>(from.front().iov_base) + from_offset, length);
    to_offset += length;
    from_offset += length;
    if (to_offset == to.front().iov_len) {
      to.remove_prefix(1);
      to_offset = 0;
    }
    if (from_offset == from.front().iov_len) {
      from.remove_prefix(1);
      from_offset = 0;
    }
  }
}

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_SPANS_H_
