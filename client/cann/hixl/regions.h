// The memory that an engine has registered. Any thread may call it.

#ifndef NPULINK_CLIENT_CANN_HIXL_REGIONS_H_
#define NPULINK_CLIENT_CANN_HIXL_REGIONS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "hixl/hixl_types.h"
#include "npulink/endpoint.h"
#include "proto/base/mutex.h"

namespace npulink::hixl {

class Regions {
 public:
  // Each region is registered with all of the endpoints, which must outlive this.
  explicit Regions(std::vector<Endpoint*> endpoints) : endpoints_(std::move(endpoints)) {}

  // The same range gives the same handle. Any other overlap within a type is refused.
  absl::StatusOr<::hixl::MemHandle> Register(Range range, ::hixl::MemType type);
  // An unknown handle is fine.
  absl::Status Deregister(::hixl::MemHandle handle);

  // The indices of the ranges that touch no region. kOutOfRange for one that is partly in a region.
  absl::StatusOr<std::vector<size_t>> FindUnregistered(absl::Span<const Range> ranges) const;

 private:
  struct Region {
    Range range;
    ::hixl::MemHandle handle = nullptr;
    // One for each endpoint.
    std::vector<RegionId> ids;
  };
  // By address. They never overlap.
  using Table = std::map<uint64_t, Region>;

  static const Region* Overlapping(const Table& table, Range range);
  absl::Status Release(const Region& region);

  const std::vector<Endpoint*> endpoints_;
  // Held for a whole change, and taken first, so that transfers need not wait for the daemon.
  base::Mutex change_mutex_;
  std::map<::hixl::MemHandle, std::pair<::hixl::MemType, uint64_t>> places_
      ABSL_GUARDED_BY(change_mutex_);
  mutable base::Mutex table_mutex_;
  // By MemType. Changed under both locks.
  std::array<Table, 2> tables_ ABSL_GUARDED_BY(table_mutex_);
};

}  // namespace npulink::hixl

#endif  // NPULINK_CLIENT_CANN_HIXL_REGIONS_H_
