#include "client/cli/harness/pool.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "absl/strings/str_cat.h"
#include "acl/acl.h"
#include "client/cli/harness/vendor_status.h"
#include "proto/base/status_macros.h"

namespace npulink::harness {
namespace {

// A block's bytes: 64-bit words that count up in large odd steps from a start of its own.
class Pattern {
 public:
  Pattern(Side side, uint64_t tensor, uint64_t block) {
    first_ = (uint64_t{side == Side::kDecode} << 63 | tensor << 32 | block) + 1;
    for (int round = 0; round < 3; ++round) first_ = (first_ ^ first_ >> 31) * kStep;
  }

  void Write(std::byte* block, size_t bytes) const {
    uint64_t word = first_;
    for (; bytes >= kWord; block += kWord, bytes -= kWord, word += kStep) {
      std::memcpy(block, &word, kWord);
    }
    std::memcpy(block, &word, bytes);
  }

  bool Matches(const std::byte* block, size_t bytes) const {
    uint64_t word = first_;
    uint64_t difference = 0;
    for (; bytes >= kWord; block += kWord, bytes -= kWord, word += kStep) {
      uint64_t found = 0;
      std::memcpy(&found, block, kWord);
      difference |= found ^ word;
    }
    return difference == 0 && std::memcmp(block, &word, bytes) == 0;
  }

  size_t FirstMismatch(const std::byte* block, size_t bytes) const {
    std::vector<std::byte> expected(bytes);
    Write(expected.data(), bytes);
    return std::mismatch(block, block + bytes, expected.data()).first - block;
  }

 private:
  static constexpr size_t kWord = sizeof(uint64_t);
  static constexpr uint64_t kStep = 0x9e3779b97f4a7c15;

  uint64_t first_;
};

absl::StatusOr<std::shared_ptr<std::byte>> Allocate(Memory memory, size_t bytes) {
  if (memory == Memory::kDevice) {
    void* address = nullptr;
    RETURN_IF_ERROR(FromVendor(aclrtMalloc(&address, bytes, ACL_MEM_MALLOC_HUGE_FIRST)));
    return std::shared_ptr<std::byte>(static_cast<std::byte*>(address), aclrtFree);
  }
  std::shared_ptr<std::byte> tensor(static_cast<std::byte*>(std::malloc(bytes)), std::free);
  if (tensor) return tensor;
  return absl::ResourceExhaustedError(absl::StrCat("malloc cannot give ", bytes, " bytes"));
}

}  // namespace

absl::StatusOr<Pool> Pool::Create(const Workload& workload, Side side, Memory memory) {
  return Create(workload, side, [memory](size_t bytes) { return Allocate(memory, bytes); });
}

absl::StatusOr<Pool> Pool::Create(const Workload& workload, Side side, Allocator allocate) {
  Pool pool(workload.pool_blocks, side);
  for (const size_t block_bytes : workload.caches()) {
    for (uint32_t layer = 0; layer < workload.layers; ++layer) {
      Tensor tensor{.block_bytes = block_bytes};
      ASSIGN_OR_RETURN(tensor.memory, allocate(block_bytes * pool.blocks_));
      for (uint32_t block = 0; block < pool.blocks_; ++block) {
        Pattern(side, pool.tensors_.size(), block).Write(tensor.block(block), block_bytes);
      }
      pool.tensors_.push_back(std::move(tensor));
    }
  }
  return pool;
}

absl::Status Pool::CheckAndRestore(const BlockTable& arrived) const {
  std::vector<std::optional<uint64_t>> source_of(blocks_);
  for (size_t i = 0; i < arrived.destination.size(); ++i) {
    source_of[arrived.destination[i]] = arrived.source[i];
  }
  for (size_t index = 0; index < tensors_.size(); ++index) {
    const Tensor& tensor = tensors_[index];
    for (uint32_t block = 0; block < blocks_; ++block) {
      const std::optional<uint64_t> source = source_of[block];
      const Pattern own(side_, index, block);
      const Pattern expected = source ? Pattern(Side::kPrefill, index, *source) : own;
      if (!expected.Matches(tensor.block(block), tensor.block_bytes)) {
        return absl::DataLossError(
            absl::StrCat("byte ", expected.FirstMismatch(tensor.block(block), tensor.block_bytes),
                         " of block ", block, " of tensor ", index,
                         source ? absl::StrCat(" differs from its source, block ", *source)
                                : " has changed, though nothing was sent there"));
      }
      if (source) own.Write(tensor.block(block), tensor.block_bytes);
    }
  }
  return absl::OkStatus();
}

}  // namespace npulink::harness
