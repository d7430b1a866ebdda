// From shapes, element types and layer ranges to tensors, blocks and bytes. Every refusal here is
// kInvalidArgument.

#ifndef NPULINK_CLIENT_CANN_DATADIST_GEOMETRY_H_
#define NPULINK_CLIENT_CANN_DATADIST_GEOMETRY_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "graph/types.h"

namespace npulink::datadist {

// Each tensor of a cache is `blocks` blocks, which are also its batch rows.
struct Geometry {
  static absl::StatusOr<Geometry> Of(absl::Span<const int64_t> shape, ge::DataType type);

  uint64_t tensor_bytes() const { return blocks * block_bytes; }

  uint64_t blocks = 0;
  uint64_t block_bytes = 0;
};

// The part of Geometry::Of that counts the dimensions.
absl::Status CheckRank(absl::Span<const int64_t> shape);

// Includes both ends. One that starts at -1 means all layers.
struct LayerRange {
  bool all() const { return first == -1; }
  int64_t count() const { return int64_t{last} - first + 1; }

  int32_t first = -1;
  int32_t last = -1;
};

struct Layers {
  LayerRange source;
  LayerRange destination;
  uint32_t tensors_per_layer = 2;
  // For a pull: the remote cache must have no layers but those of `source`.
  bool whole_source = false;
};

// Which tensors of the two caches a transfer joins.
struct TensorSpan {
  uint32_t first_local = 0;
  uint32_t first_remote = 0;
  uint32_t count = 0;
  // The remote cache must have no other tensors.
  bool all_remote = false;
};

// What can be checked without a cache. The functions below rely on it.
absl::Status CheckLayers(const Layers& layers);

// If either range means all layers, tensor i goes to tensor i.
absl::StatusOr<TensorSpan> PulledTensors(const Layers& layers, uint32_t local_tensors);

// A push's ranges, spelt out: all layers are those of `described_tensors`, sent to layer 0 onwards.
absl::StatusOr<Layers> PushedLayers(const Layers& layers, uint32_t described_tensors);

// Takes the result of PushedLayers.
absl::StatusOr<TensorSpan> PushedTensors(const Layers& layers, uint32_t local_tensors);

}  // namespace npulink::datadist

#endif  // NPULINK_CLIENT_CANN_DATADIST_GEOMETRY_H_
