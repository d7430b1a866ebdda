#include "proto/base/bulk_copy.h"

#include <cstdint>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace npulink::base {

#ifdef __x86_64__
namespace {

constexpr size_t kLineBytes = 64;
constexpr size_t kLeastBytes = 512;

// NOLINTBEGIN(portability-simd-intrinsics)
template <bool kStreamed>
[[gnu::target("avx2")]] void CopyLines(std::byte* to, const std::byte* from, size_t bytes) {
  for (size_t at = 0; at < bytes; at += kLineBytes) {
    const auto* source = reinterpret_cast<const __m256i*>(from + at);
    auto* target = reinterpret_cast<__m256i*>(to + at);
    const __m256i low = _mm256_loadu_si256(source);
    const __m256i high = _mm256_loadu_si256(source + 1);
    if constexpr (kStreamed) {
      _mm256_stream_si256(target, low);
      _mm256_stream_si256(target + 1, high);
    } else {
      _mm256_store_si256(target, low);
      _mm256_store_si256(target + 1, high);
    }
  }
}
// NOLINTEND(portability-simd-intrinsics)

}  // namespace

BulkCopy::~BulkCopy() {
  if (streamed_) _mm_sfence();
}

void BulkCopy::operator()(void* to, const void* from, size_t bytes) const {
  const auto target = reinterpret_cast<uintptr_t>(to);
  const auto source = reinterpret_cast<uintptr_t>(from);
  const bool overlap = target - source < bytes || source - target < bytes;
  const bool whole_lines = streamed_ && (target | bytes) % kLineBytes == 0;
  if ((bytes < kLeastBytes && !whole_lines) || overlap || !__builtin_cpu_supports("avx2")) {
    std::memmove(to, from, bytes);
    return;
  }
  auto* out = static_cast<std::byte*>(to);
  const auto* in = static_cast<const std::byte*>(from);
  const size_t head = -target % kLineBytes;
  const size_t body = (bytes - head) / kLineBytes * kLineBytes;
  std::memcpy(out, in, head);
  (streamed_ ? CopyLines<true> : CopyLines<false>)(out + head, in + head, body);
  std::memcpy(out + head + body, in + head + body, bytes - head - body);
}

#else

// On Arm, glibc copies with vector registers, and the cores notice streaming writes by themselves.
BulkCopy::~BulkCopy() = default;

void BulkCopy::operator()(void* to, const void* from, size_t bytes) const {
  std::memmove(to, from, bytes);
}

#endif

}  // namespace npulink::base
