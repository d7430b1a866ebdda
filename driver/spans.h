// Lists of pieces of memory.

#ifndef NPULINK_DRIVER_SPANS_H_
#define NPULINK_DRIVER_SPANS_H_

#include <sys/uio.h>

#include <algorithm>
#include <cstddef>
#include <vector>

#include "absl/types/span.h"

namespace npulink::driver {

class DeviceMemory;

struct Span : iovec {
  Span(void* start, size_t bytes, const DeviceMemory* within = nullptr)
      : iovec{start, bytes}, memory(within) {}

  // This is the memory that holds the span. It is null for a buffer that no NIC may reach.
  const DeviceMemory* memory;
};

using Spans = std::vector<Span>;

// These take Spans, or the iovecs of the kernel's vectored calls.

template <typename List>
size_t SizeOf(const List& spans) {
  size_t bytes = 0;
  for (const iovec& span : spans) bytes += span.iov_len;
  return bytes;
}

// Drops `bytes` from the front of `spans`, which must hold that many.
template <typename Piece>
void Consume(absl::Span<Piece>& spans, size_t bytes) {
  while (bytes > 0) {
    iovec& front = spans.front();
    const size_t step = std::min(bytes, front.iov_len);
    front.iov_base = static_cast<std::byte*>(front.iov_base) + step;
    front.iov_len -= step;
    bytes -= step;
    if (front.iov_len == 0) spans.remove_prefix(1);
  }
}

// Calls `visit(to, from)` with two pieces of one length for each stretch that is contiguous in both
// lists, until one of the lists ends.
template <typename To, typename From, typename Visitor>
void ForEachStretch(const To& to, const From& from, Visitor visit) {
  auto next_to = std::begin(to);
  auto next_from = std::begin(from);
  size_t to_offset = 0;
  size_t from_offset = 0;
  while (next_to != std::end(to) && next_from != std::end(from)) {
    auto out = *next_to;
    auto in = *next_from;
    out.iov_len = in.iov_len = std::min(out.iov_len - to_offset, in.iov_len - from_offset);
    out.iov_base = static_cast<std::byte*>(out.iov_base) + to_offset;
    in.iov_base = static_cast<std::byte*>(in.iov_base) + from_offset;
    visit(out, in);
    if ((to_offset += out.iov_len) == next_to->iov_len) {
      ++next_to;
      to_offset = 0;
    }
    if ((from_offset += in.iov_len) == next_from->iov_len) {
      ++next_from;
      from_offset = 0;
    }
  }
}

template <typename To, typename From>
void CopySpans(const To& to, const From& from) {
  ForEachStretch(to, from, [](const iovec& out, const iovec& in) {
    std::copy_n(static_cast<const char*>(in.iov_base), in.iov_len,
                static_cast<char*>(out.iov_base));
  });
}

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_SPANS_H_
