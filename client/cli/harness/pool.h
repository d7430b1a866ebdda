// The memory that runs move blocks between, and the check of every byte in it.

#ifndef NPULINK_CLIENT_CLI_HARNESS_POOL_H_
#define NPULINK_CLIENT_CLI_HARNESS_POOL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/cli/harness/workload.h"

namespace npulink::harness {

// Blocks always go from prefill to decode.
enum class Side { kPrefill, kDecode };
// From aclrtMalloc on the thread's current device, or from malloc.
enum class Memory { kDevice, kPrivate };

// Device memory is read and written in place, which only the host driver allows.
class Pool {
 public:
  struct Tensor {
    std::byte* block(uint64_t index) const { return memory.get() + index * block_bytes; }

    std::shared_ptr<std::byte> memory;
    size_t block_bytes = 0;
  };

  // Fills each block with bytes that no other block, on either side, has.
  static absl::StatusOr<Pool> Create(const Workload& workload, Side side, Memory memory);
  using Allocator = absl::FunctionRef<absl::StatusOr<std::shared_ptr<std::byte>>(size_t bytes)>;
  static absl::StatusOr<Pool> Create(const Workload& workload, Side side, Allocator allocate);

  // Cache by cache, and layer by layer within each.
  const std::vector<Tensor>& tensors() const { return tensors_; }

  // Checks that the table's destination blocks hold prefill's bytes, and all others their own.
  // Then gives the former their own bytes back, so that a run cannot pass on an earlier one's work.
  // kDataLoss names the first wrong byte.
  absl::Status CheckAndRestore(const BlockTable& arrived) const;

 private:
  Pool(uint32_t blocks, Side side) : blocks_(blocks), side_(side) {}

  uint32_t blocks_;
  Side side_;
  std::vector<Tensor> tensors_;
};

}  // namespace npulink::harness

#endif  // NPULINK_CLIENT_CLI_HARNESS_POOL_H_
