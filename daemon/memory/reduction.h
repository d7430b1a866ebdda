// Combines bytes that have come from elsewhere with those that a destination holds.

#ifndef NPULINK_DAEMON_MEMORY_REDUCTION_H_
#define NPULINK_DAEMON_MEMORY_REDUCTION_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace npulink::daemon {

class Reduction {
 public:
  // The code comes from ipc::EncodeReduction.
  static absl::StatusOr<Reduction> Decode(uint32_t code);

  uint32_t code() const { return code_; }
  size_t element_bytes() const { return element_bytes_; }
  // Both are host memory with the same whole number of elements, at any alignment.
  void Apply(absl::Span<std::byte> into, absl::Span<const std::byte> from) const {
    kernel_(into, from);
  }

 private:
  using Kernel = void (*)(absl::Span<std::byte>, absl::Span<const std::byte>);

  Reduction(uint32_t code, uint32_t element_bytes, Kernel kernel)
      : code_(code), element_bytes_(element_bytes), kernel_(kernel) {}

  template <typename Element>
  static absl::StatusOr<Reduction> Of(uint32_t code);

  uint32_t code_;
  uint32_t element_bytes_;
  Kernel kernel_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_MEMORY_REDUCTION_H_
