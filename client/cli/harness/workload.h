// The reference workloads, and the block tables that their runs move.

#ifndef NPULINK_CLIENT_CLI_HARNESS_WORKLOAD_H_
#define NPULINK_CLIENT_CLI_HARNESS_WORKLOAD_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace npulink::harness {

// Just holds 128 blocks of r1.
inline constexpr uint64_t kDefaultPoolMib = 1100;
// A run moves a quarter of the pool, so that the CPU's caches do not help.
inline constexpr uint32_t kRunsPerPass = 4;

// A model's KV cache: a few caches, each with one tensor a layer and its own size of block.
struct Workload {
  // `name` is r1, glm5 or a block size in bytes. The pool gets as many blocks as fit.
  static absl::StatusOr<Workload> Named(absl::string_view name, uint64_t pool_mib);

  // The block size of each cache.
  absl::Span<const uint32_t> caches() const { return {block_bytes.data(), cache_count}; }
  uint32_t run_blocks() const { return pool_blocks / kRunsPerPass; }
  uint64_t run_pieces() const { return uint64_t{run_blocks()} * layers * cache_count; }
  uint64_t run_bytes() const { return pool_bytes() / kRunsPerPass; }
  uint64_t pool_bytes() const;
  // To at most that many bytes, or else to the smallest pool, of which a run moves one block.
  void Shrink(uint64_t most_bytes);

  uint32_t layers = 0;
  uint32_t cache_count = 0;
  std::array<uint32_t, 3> block_bytes{};
  uint32_t pool_blocks = 0;
};

// In every tensor, block source[i] goes to block destination[i].
struct BlockTable {
  // Shuffled on both sides, and the same in every process. Each pass covers both pools once.
  static BlockTable ForRun(const Workload& workload, uint32_t run);

  std::vector<uint64_t> source;
  std::vector<uint64_t> destination;
};

}  // namespace npulink::harness

#endif  // NPULINK_CLIENT_CLI_HARNESS_WORKLOAD_H_
