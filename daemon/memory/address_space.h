// A session's regions and caches, and the one place where selections are checked against them.

#ifndef NPULINK_DAEMON_MEMORY_ADDRESS_SPACE_H_
#define NPULINK_DAEMON_MEMORY_ADDRESS_SPACE_H_

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "daemon/memory/extents.h"
#include "proto/base/mutex.h"
#include "proto/ipc/selection.h"

namespace npulink::daemon {

struct CacheKey {
  auto operator<=>(const CacheKey&) const = default;

  uint32_t endpoint = 0;
  uint64_t id = 0;
};

struct Cache {
  CacheKey key;
  // Region ids.
  std::vector<uint64_t> tensors;
  uint64_t blocks = 0;
  uint64_t block_bytes = 0;
  // This is what a block is declared to hold; or empty.
  std::string format;
  // This many bytes lie from the start of one block to that of the next. 0 means `block_bytes`.
  uint64_t block_stride = 0;
};

// This is what a selection may reach.
struct Scope {
  bool Has(const Region& region) const {
    return region.endpoint == endpoint && region.id <= newest_region &&
           !(for_peer && region.local_only) &&
           (only == nullptr || std::ranges::binary_search(*only, region.id));
  }

  uint32_t endpoint = 0;
  uint64_t newest_region = UINT64_MAX;
  // This says how errors call this end: "local" or "remote".
  const char* whose = "";
  // Sorted region ids; null for no such limit.
  const std::vector<uint64_t>* only = nullptr;
  bool for_peer = false;
};

// The control loop changes it, and any thread resolves.
class AddressSpace {
 public:
  static constexpr size_t kMaxRegions = size_t{1} << 20;

  // Adds all or nothing.
  absl::Status Add(const std::vector<std::shared_ptr<Region>>& regions, std::vector<Cache> caches);

  // These revoke the regions. The caller then has the running transfers swept.
  void Remove(absl::Span<const uint64_t> regions, absl::Span<const CacheKey> caches,
              const Fence& fence);
  void RemoveEndpoint(uint32_t endpoint, const Fence& fence);

  absl::StatusOr<Extents> Resolve(absl::Span<const uint64_t> selection, const Scope& scope) const;
  absl::StatusOr<Extents> Resolve(absl::Span<const ipc::Part> parts, const Scope& scope) const;

  size_t region_count() const;
  size_t cache_count() const;

 private:
  // These are one endpoint's regions by address and id. They may overlap.
  struct Index {
    std::map<std::pair<uint64_t, uint64_t>, std::shared_ptr<Region>> regions;
    uint64_t longest = 0;
  };

  absl::Status Insert(const std::shared_ptr<Region>& region) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Insert(Cache cache) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Erase(uint64_t region_id, const Fence& fence) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  const std::shared_ptr<Region>* Find(uint64_t address, uint64_t length, const Scope& scope) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status AddBlocks(const ipc::Part& part, const Scope& scope, Extents& extents) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status AddRanges(const ipc::Part& part, const Scope& scope, Extents& extents) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable base::Mutex mutex_;
  absl::flat_hash_map<uint64_t, std::shared_ptr<Region>> regions_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<uint32_t, Index> indexes_ ABSL_GUARDED_BY(mutex_);
  std::map<CacheKey, Cache> caches_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_MEMORY_ADDRESS_SPACE_H_
