// A reduction as it is written in a task and on a lane. The values are those of npulink::Reduction.

#ifndef NPULINK_PROTO_IPC_REDUCTION_H_
#define NPULINK_PROTO_IPC_REDUCTION_H_

#include <cstdint>

namespace npulink::ipc {

enum class ReduceOperation : uint8_t { kSum = 1, kMax = 2, kMin = 3 };
enum class ReduceElement : uint8_t {
  kInt8 = 1,
  kInt16 = 2,
  kInt32 = 3,
  kFloat16 = 4,
  kBfloat16 = 5,
  kFloat32 = 6,
};

// The result is never 0, which stands for a plain transfer.
constexpr uint16_t EncodeReduction(ReduceOperation operation, ReduceElement element) {
  return static_cast<uint16_t>(static_cast<unsigned>(operation) << 8 |
                               static_cast<unsigned>(element));
}
constexpr ReduceOperation OperationOf(uint32_t code) { return ReduceOperation(code >> 8); }
constexpr ReduceElement ElementOf(uint32_t code) { return ReduceElement(code & 0xff); }

}  // namespace npulink::ipc

#endif  // NPULINK_PROTO_IPC_REDUCTION_H_
