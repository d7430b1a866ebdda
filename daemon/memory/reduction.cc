#include "daemon/memory/reduction.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "proto/ipc/reduction.h"

namespace npulink::daemon {
namespace {

using ipc::ReduceOperation;

#ifdef __aarch64__
using Float16 = __fp16;
#else
using Float16 = _Float16;
#endif

// The upper half of a float.
struct Bfloat16 {
  Bfloat16() = default;
  // This rounds to nearest, ties to even.
  explicit Bfloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    bits = std::isnan(value) ? 0x7fc0 : (wide + 0x7fff + ((wide >> 16) & 1)) >> 16;
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

template <typename Element, ReduceOperation kOperation>
void Combine(absl::Span<std::byte> into, absl::Span<const std::byte> from) {
  using Wide = std::conditional_t<std::is_integral_v<Element>, int64_t, float>;
  for (size_t at = 0; at < into.size(); at += sizeof(Element)) {
    Element held;
    Element given;
    std::memcpy(&held, &into[at], sizeof(Element));
    std::memcpy(&given, &from[at], sizeof(Element));
    // NOLINTBEGIN(bugprone-signed-char-misuse): int8_t is a number here.
    const auto a = static_cast<Wide>(held);
    const auto b = static_cast<Wide>(given);
    // NOLINTEND(bugprone-signed-char-misuse)
    if constexpr (kOperation == ReduceOperation::kSum) {
      held = static_cast<Element>(a + b);
    } else if (std::isnan(b) || (kOperation == ReduceOperation::kMax ? b > a : b < a)) {
      held = given;
    }
    std::memcpy(&into[at], &held, sizeof(Element));
  }
}

absl::Status UnknownReduction(uint32_t code) {
  return absl::InvalidArgumentError(absl::StrCat("there is no reduction 0x", absl::Hex(code)));
}

}  // namespace

template <typename Element>
absl::StatusOr<Reduction> Reduction::Of(uint32_t code) {
  using enum ReduceOperation;
  switch (ipc::OperationOf(code)) {
    case kSum:
      return Reduction(code, sizeof(Element), Combine<Element, kSum>);
    case kMax:
      return Reduction(code, sizeof(Element), Combine<Element, kMax>);
    case kMin:
      return Reduction(code, sizeof(Element), Combine<Element, kMin>);
  }
  return UnknownReduction(code);
}

absl::StatusOr<Reduction> Reduction::Decode(uint32_t code) {
  using enum ipc::ReduceElement;
  switch (ipc::ElementOf(code)) {
    case kInt8:
      return Of<int8_t>(code);
    case kInt16:
      return Of<int16_t>(code);
    case kInt32:
      return Of<int32_t>(code);
    case kFloat16:
      return Of<Float16>(code);
    case kBfloat16:
      return Of<Bfloat16>(code);
    case kFloat32:
      return Of<float>(code);
  }
  return UnknownReduction(code);
}

}  // namespace npulink::daemon
