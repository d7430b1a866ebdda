#include "client/cann/common/handle_table.h"

#include <atomic>
#include <cstdint>
#include <random>

namespace npulink::cann {

void* NewHandle() {
  // Positive as a signed number, and above any address.
  constexpr uint64_t kMark = uint64_t{1} << 62;
  // Odd, so that no two generations give the same product.
  constexpr uint64_t kScatter = 0x9e3779b97f4a7c15;
  static std::atomic<uint64_t> generation = [] {
    std::random_device entropy;
    return std::uniform_int_distribution<uint64_t>()(entropy);
  }();
  return reinterpret_cast<void*>(kMark | (++generation * kScatter) % kMark);
}

}  // namespace npulink::cann
