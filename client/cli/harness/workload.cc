#include "client/cli/harness/workload.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"

namespace npulink::harness {
namespace {

constexpr uint32_t kKib = 1024;
constexpr uint32_t kMib = 1024 * kKib;
constexpr uint32_t kSmallestBlock = 584;
constexpr uint32_t kLargestBlock = 2 * kMib;

absl::StatusOr<Workload> ShapeNamed(absl::string_view name) {
  if (name == "r1") {
    return Workload{.layers = 61, .cache_count = 2, .block_bytes = {128 * kKib, 16 * kKib}};
  }
  if (name == "glm5") {
    return Workload{
        .layers = 78, .cache_count = 3, .block_bytes = {128 * kKib, 32 * kKib, 16 * kKib}};
  }
  if (uint32_t bytes = 0;
      absl::SimpleAtoi(name, &bytes) && bytes >= kSmallestBlock && bytes <= kLargestBlock) {
    return Workload{.layers = 64, .cache_count = 1, .block_bytes = {bytes}};
  }
  return absl::InvalidArgumentError(
      absl::StrCat("the workload must be r1, glm5 or a block size of ", kSmallestBlock, " to ",
                   kLargestBlock, " bytes, not '", name, "'"));
}

}  // namespace

absl::StatusOr<Workload> Workload::Named(absl::string_view name, uint64_t pool_mib) {
  ASSIGN_OR_RETURN(Workload workload, ShapeNamed(name));
  workload.pool_blocks = kRunsPerPass;
  const uint64_t smallest_pool = workload.pool_bytes();
  if (pool_mib * kMib < smallest_pool) {
    return absl::InvalidArgumentError(
        absl::StrCat("the workload ", name, " needs a pool of at least ",
                     (smallest_pool + kMib - 1) / kMib, " MiB, not ", pool_mib));
  }
  workload.pool_blocks *= pool_mib * kMib / smallest_pool;
  return workload;
}

uint64_t Workload::pool_bytes() const {
  return std::accumulate(caches().begin(), caches().end(), uint64_t{0}) * layers * pool_blocks;
}

void Workload::Shrink(uint64_t most_bytes) {
  const uint64_t smallest_pool = pool_bytes() / run_blocks();
  pool_blocks = kRunsPerPass * std::clamp<uint64_t>(most_bytes / smallest_pool, 1, run_blocks());
}

BlockTable BlockTable::ForRun(const Workload& workload, uint32_t run) {
  std::mt19937_64 random(run / kRunsPerPass);
  std::vector<uint64_t> blocks(workload.pool_blocks);
  std::iota(blocks.begin(), blocks.end(), 0);
  const auto quarter = [&] {
    std::shuffle(blocks.begin(), blocks.end(), random);
    const auto first = blocks.begin() + run % kRunsPerPass * workload.run_blocks();
    return std::vector<uint64_t>(first, first + workload.run_blocks());
  };
  return {.source = quarter(), .destination = quarter()};
}

}  // namespace npulink::harness
