// A KV cache of DeepSeek-R1's shape, allocated as vllm-ascend allocates it.

#ifndef NPULINK_CLIENT_CLI_HARDWARE_CARD_CACHE_H_
#define NPULINK_CLIENT_CLI_HARDWARE_CARD_CACHE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "driver/ascend/vendor_acl.h"
#include "npulink/endpoint.h"

namespace npulink::hardware {

enum class MemoryKind : uint8_t {
  // Each tensor has an aclrtMalloc of its own.
  kPlain,
  // The tensors lie across mappings of 20 MiB, as torch_npu's expandable segments do.
  kExpandable,
  kHost,
};

struct Shape {
  // A hand-over moves half of the blocks, in shuffled order.
  std::vector<uint64_t> Blocks(uint32_t seed) const;
  uint64_t moved_bytes() const;

  uint32_t layers = 0;
  uint32_t blocks = 0;
};

// The memory lasts as long as the process. The device must be current.
class CardCache {
 public:
  CardCache(const driver::VendorAcl& acl, MemoryKind kind, Shape shape)
      : acl_(acl), kind_(kind), shape_(shape) {}

  // K and V are caches of their own.
  absl::StatusOr<std::vector<KvCache>> AllocateAndRegister(const Session& session,
                                                           Endpoint& endpoint, int device);

  absl::Status Fill(uint32_t seed) const;
  // Compares every byte with what Fill gave, but for the blocks `to`. They are to hold the blocks
  // `from` of a cache that was filled from `source_seed`.
  absl::Status Check(uint32_t seed, uint32_t source_seed, const std::vector<uint64_t>& from,
                     const std::vector<uint64_t>& to) const;

 private:
  struct Tensor {
    void* address;
    size_t block_bytes;
  };

  absl::StatusOr<void*> Allocate(const Session& session, int device, size_t bytes);
  absl::Status Copy(void* to, const void* from, size_t bytes,
                    driver::VendorAcl::CopyKind kind) const;

  const driver::VendorAcl& acl_;
  const MemoryKind kind_;
  const Shape shape_;
  std::vector<Tensor> tensors_;
  void* segment_ = nullptr;
  size_t used_ = 0;
  size_t mapped_ = 0;
};

}  // namespace npulink::hardware

#endif  // NPULINK_CLIENT_CLI_HARDWARE_CARD_CACHE_H_
