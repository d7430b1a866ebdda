#include "client/core/element_type.h"

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"

namespace npulink::internal {
namespace {

// A bare "fp8" or "float" is missing, since each stands for more than one type.
constexpr std::pair<const char*, const char*> kSpellings[] = {
    {"bfloat16", "bf16"},
    {"float16", "fp16"},
    {"float16", "f16"},
    {"float16", "half"},
    {"float32", "fp32"},
    {"float32", "f32"},
    {"float64", "fp64"},
    {"float64", "f64"},
    {"float64", "double"},
    {"float8_e4m3fn", "fp8_e4m3"},
    {"float8_e4m3fn", "fp8_e4m3fn"},
    {"float8_e5m2", "fp8_e5m2"},
};

}  // namespace

std::string CanonicalElementType(const std::string& name) {
  const absl::string_view bare = absl::StripPrefix(name, "torch.");
  for (const auto& [canonical, other] : kSpellings) {
    if (absl::EqualsIgnoreCase(bare, canonical) || absl::EqualsIgnoreCase(bare, other)) {
      return canonical;
    }
  }
  return std::string(bare);
}

}  // namespace npulink::internal
