// How a transfer combines its source with what the destination holds, element by element.

#ifndef NPULINK_REDUCTION_H_
#define NPULINK_REDUCTION_H_

#include <cstdint>

#include "npulink/npulink.h"

namespace npulink {

// Integers wrap around. Reductions into one process's memory never interleave within an element.
struct Reduction {
  enum class Operation : uint8_t { kSum = NPULINK_SUM, kMax = NPULINK_MAX, kMin = NPULINK_MIN };
  enum class Element : uint8_t {
    kInt8 = NPULINK_INT8,
    kInt16 = NPULINK_INT16,
    kInt32 = NPULINK_INT32,
    kFloat16 = NPULINK_FLOAT16,
    kBfloat16 = NPULINK_BFLOAT16,
    kFloat32 = NPULINK_FLOAT32,
  };

  Operation operation = Operation::kSum;
  Element element = Element::kFloat32;
};

}  // namespace npulink

#endif  // NPULINK_REDUCTION_H_
