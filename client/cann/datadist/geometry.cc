#include "client/cann/datadist/geometry.h"

#include <cstddef>
#include <limits>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/base/status_macros.h"

namespace npulink::datadist {
namespace {

constexpr size_t kMaxRank = 31;

// 0 for a type that has no size.
int64_t ElementBits(ge::DataType type) {
  switch (type) {
    case ge::DT_UINT1:
      return 1;
    case ge::DT_INT2:
    case ge::DT_UINT2:
      return 2;
    case ge::DT_INT4:
    case ge::DT_FLOAT4_E2M1:
    case ge::DT_FLOAT4_E1M2:
      return 4;
    case ge::DT_FLOAT6_E3M2:
    case ge::DT_FLOAT6_E2M3:
      return 6;
    case ge::DT_INT8:
    case ge::DT_UINT8:
    case ge::DT_BOOL:
    case ge::DT_DUAL_SUB_INT8:
    case ge::DT_DUAL_SUB_UINT8:
    case ge::DT_QINT8:
    case ge::DT_QUINT8:
    case ge::DT_HIFLOAT8:
    case ge::DT_FLOAT8_E5M2:
    case ge::DT_FLOAT8_E4M3FN:
    case ge::DT_FLOAT8_E8M0:
      return 8;
    case ge::DT_FLOAT16:
    case ge::DT_INT16:
    case ge::DT_UINT16:
    case ge::DT_QINT16:
    case ge::DT_QUINT16:
    case ge::DT_BF16:
      return 16;
    case ge::DT_FLOAT:
    case ge::DT_INT32:
    case ge::DT_UINT32:
    case ge::DT_QINT32:
    case ge::DT_COMPLEX32:
      return 32;
    case ge::DT_DUAL:
      return 40;
    case ge::DT_INT64:
    case ge::DT_UINT64:
    case ge::DT_DOUBLE:
    case ge::DT_COMPLEX64:
    case ge::DT_RESOURCE:
    case ge::DT_VARIANT:
      return 64;
    case ge::DT_STRING:
    case ge::DT_COMPLEX128:
    case ge::DT_STRING_REF:
      return 128;
    default:
      return 0;
  }
}

absl::Status BadShape(absl::Span<const int64_t> shape, absl::string_view fault) {
  return absl::InvalidArgumentError(
      absl::StrCat("the shape [", absl::StrJoin(shape, ", "), "] ", fault));
}

std::string ToString(const LayerRange& range) {
  return absl::StrCat("(", range.first, ", ", range.last, ")");
}

absl::Status CheckEqualSpans(const Layers& layers) {
  if (layers.source.count() == layers.destination.count()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the layer ranges ", ToString(layers.source),
                                                 " and ", ToString(layers.destination),
                                                 " differ in length"));
}

absl::Status CheckWholeLayers(uint32_t tensors, uint32_t per_layer) {
  if (tensors % per_layer == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "tensor_num_per_layer ", per_layer, " does not divide the cache's ", tensors, " tensors"));
}

absl::StatusOr<TensorSpan> SpanOf(const LayerRange& local, const LayerRange& remote,
                                  uint32_t per_layer, uint32_t local_tensors) {
  RETURN_IF_ERROR(CheckWholeLayers(local_tensors, per_layer));
  if (const int64_t layers = local_tensors / per_layer; local.last >= layers) {
    return absl::InvalidArgumentError(absl::StrCat("the layer range ", ToString(local),
                                                   " is outside the local cache, which has ",
                                                   layers, " layers"));
  }
  if ((int64_t{remote.last} + 1) * per_layer > std::numeric_limits<uint32_t>::max()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the layer range ", ToString(remote), " is outside the remote cache"));
  }
  return TensorSpan{.first_local = static_cast<uint32_t>(local.first) * per_layer,
                    .first_remote = static_cast<uint32_t>(remote.first) * per_layer,
                    .count = static_cast<uint32_t>(local.count()) * per_layer};
}

}  // namespace

absl::Status CheckRank(absl::Span<const int64_t> shape) {
  if (!shape.empty() && shape.size() <= kMaxRank) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the shape has ", shape.size(), " dimensions; it needs 1 to ", kMaxRank));
}

absl::StatusOr<Geometry> Geometry::Of(absl::Span<const int64_t> shape, ge::DataType type) {
  RETURN_IF_ERROR(CheckRank(shape));
  int64_t bits = ElementBits(type);
  if (bits == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("data type ", static_cast<int>(type), " has no size"));
  }
  for (const int64_t dimension : shape) {
    if (dimension <= 0) return BadShape(shape, "has a dimension that is not positive");
    if (__builtin_mul_overflow(bits, dimension, &bits)) return BadShape(shape, "is too large");
  }
  const auto blocks = static_cast<uint64_t>(shape[0]);
  const uint64_t block_bits = static_cast<uint64_t>(bits) / blocks;
  if (blocks > 1 && block_bits % 8 != 0) {
    return BadShape(shape, "has rows that end in the middle of a byte");
  }
  return Geometry{.blocks = blocks, .block_bytes = (block_bits + 7) / 8};
}

absl::Status CheckLayers(const Layers& layers) {
  for (const LayerRange& range : {layers.source, layers.destination}) {
    if (range.first < -1 || range.first > range.last) {
      return absl::InvalidArgumentError(
          absl::StrCat("the layer range ", ToString(range), " is not (first, last) or (-1, -1)"));
    }
  }
  if (layers.tensors_per_layer == 0) return absl::InvalidArgumentError("tensor_num_per_layer is 0");
  return absl::OkStatus();
}

absl::StatusOr<TensorSpan> PulledTensors(const Layers& layers, uint32_t local_tensors) {
  if (layers.source.all() || layers.destination.all()) {
    return TensorSpan{.count = local_tensors, .all_remote = true};
  }
  RETURN_IF_ERROR(CheckEqualSpans(layers));
  ASSIGN_OR_RETURN(TensorSpan span, SpanOf(layers.destination, layers.source,
                                           layers.tensors_per_layer, local_tensors));
  span.all_remote = layers.whole_source;
  return span;
}

absl::StatusOr<Layers> PushedLayers(const Layers& layers, uint32_t described_tensors) {
  RETURN_IF_ERROR(CheckEqualSpans(layers));
  if (!layers.source.all()) {
    if (!layers.destination.all()) return layers;
    return absl::InvalidArgumentError("a push with a source layer range needs a destination range");
  }
  if (described_tensors == 0 || described_tensors > std::numeric_limits<int32_t>::max()) {
    return absl::InvalidArgumentError(
        absl::StrCat("cache_desc.num_tensors is ", described_tensors,
                     "; a push needs the cache's tensor count, or layer ranges"));
  }
  RETURN_IF_ERROR(CheckWholeLayers(described_tensors, layers.tensors_per_layer));
  const LayerRange all{0, static_cast<int32_t>(described_tensors / layers.tensors_per_layer) - 1};
  return Layers{all, all, layers.tensors_per_layer};
}

absl::StatusOr<TensorSpan> PushedTensors(const Layers& layers, uint32_t local_tensors) {
  return SpanOf(layers.source, layers.destination, layers.tensors_per_layer, local_tensors);
}

}  // namespace npulink::datadist
