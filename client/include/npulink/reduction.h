// How a transfer combines its source with what the destination holds, element by element.

#ifndef NPULINK_REDUCTION_H_
#define NPULINK_REDUCTION_H_

#include <cstdint>

namespace npulink {

// Integers wrap around. Reductions into one process's memory never interleave within an element.
struct Reduction {
  enum class Operation : uint8_t { kSum = 1, kMax = 2, kMin = 3 };
  enum class Element : uint8_t {
    kInt8 = 1,
    kInt16 = 2,
    kInt32 = 3,
    kFloat16 = 4,
    kBfloat16 = 5,
    kFloat32 = 6,
  };

  Operation operation = Operation::kSum;
  Element element = Element::kFloat32;
};

}  // namespace npulink

#endif  // NPULINK_REDUCTION_H_
