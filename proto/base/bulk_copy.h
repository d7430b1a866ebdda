// Copies many pieces of host memory, faster than memcpy does.
//
// glibc's memcpy uses `rep movsb`, which on AMD Zen 3 runs at a fifth of its speed when the
// destination lies a few bytes ahead of the source within a page, as between malloc and a slot. And
// it judges each piece alone, so it fills the cache with a transfer that is far larger.

#ifndef NPULINK_PROTO_BASE_BULK_COPY_H_
#define NPULINK_PROTO_BASE_BULK_COPY_H_

#include <cstddef>

namespace npulink::base {

class BulkCopy {
 public:
  enum class Destination {
    // Someone is about to read it.
    kCached,
    // Written around the cache, which spares reading it first.
    kStreamed,
  };

  explicit BulkCopy(Destination destination) : streamed_(destination == Destination::kStreamed) {}
  BulkCopy(const BulkCopy&) = delete;
  BulkCopy& operator=(const BulkCopy&) = delete;
  // Only then are the bytes sure to be seen by other threads.
  ~BulkCopy();

  // This works as memmove does.
  void operator()(void* to, const void* from, size_t bytes) const;

 private:
  const bool streamed_;
};

}  // namespace npulink::base

#endif  // NPULINK_PROTO_BASE_BULK_COPY_H_
