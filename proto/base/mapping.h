// Memory that a client creates and its daemon maps.

#ifndef NPULINK_PROTO_BASE_MAPPING_H_
#define NPULINK_PROTO_BASE_MAPPING_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "proto/base/unique_fd.h"

namespace npulink::base {

inline constexpr size_t kHugePageBytes = size_t{2} << 20;

// A memfd whose size can never change.
absl::StatusOr<UniqueFd> CreateSealedMemory(const char* name, size_t size);

class Mapping {
 public:
  // Maps `size` bytes on a huge-page boundary. Refuses any file whose owner could make an access
  // fault: it must be a memfd of ordinary pages, of that size, sealed against shrinking.
  static absl::StatusOr<Mapping> OfSealedMemory(int fd, size_t size);

  Mapping() = default;
  Mapping(Mapping&& other) noexcept;
  Mapping& operator=(Mapping&& other) noexcept;
  ~Mapping();

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  Mapping(std::byte* data, size_t size) : data_(data), size_(size) {}

  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace npulink::base

#endif  // NPULINK_PROTO_BASE_MAPPING_H_
