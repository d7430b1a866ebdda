// The memory that Session::Allocate hands out: segments that the daemon imports. This only keeps
// the books, and never talks to the daemon. Not thread-safe.

#ifndef NPULINK_CLIENT_CORE_MEMORY_HEAP_H_
#define NPULINK_CLIENT_CORE_MEMORY_HEAP_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/core/memory/region_table.h"
#include "client/core/memory/span_allocator.h"
#include "driver/exporter.h"
#include "npulink/selection.h"

namespace npulink::internal {

// This is the memory that a restarted daemon must be told of.
struct MemoryRecord {
  // The segments go by id. Nothing is reclaimed while they are replayed.
  std::map<uint64_t, const driver::SharedMemory*> segments;
  std::vector<Region> allocations;
};

class Heap {
 public:
  struct Segment {
    uint64_t id;
    std::unique_ptr<driver::SharedMemory> memory;
    SpanAllocator spans;
    int device;
    // Allocations that are not retired, and those that are not yet reclaimed.
    size_t live = 0;
    size_t held = 0;
  };

  struct Allocation {
    Region region;
    // This is set if the allocation is the first in it.
    const Segment* new_segment = nullptr;
  };

  explicit Heap(driver::Exporter& exporter) : exporter_(exporter) {}

  uint64_t NewSegmentId() { return ++newest_segment_; }

  // Touches no page.
  absl::StatusOr<Allocation> Allocate(int device, size_t bytes, uint64_t region_id);

  struct Retired {
    Region region;
    // The segment takes no further allocation, and is to be released with this one.
    bool last_in_segment = false;
  };

  // Freeing has two steps, and the memory stays mapped and unused in between.
  absl::StatusOr<Retired> Retire(uint64_t address);
  void Reclaim(const Region& allocation);

  // Fills in the segment and offset of a range that starts in our memory, which must lie within
  // one allocation. Any other range is private memory.
  // The id is that of the allocation.
  absl::StatusOr<Region> Locate(Range range) const;
  // The result is the node's id of the device, or nothing unless the address is in an allocation.
  std::optional<int> DeviceHolding(uint64_t address) const;

  // The addresses of the allocations that the CPU cannot address.
  std::vector<uint64_t> OpaqueAllocations() const;
  // This records all that is not retired.
  void Record(MemoryRecord& record) const;

 private:
  absl::StatusOr<Segment*> AddSegment(int device, size_t bytes);

  driver::Exporter& exporter_;
  uint64_t newest_segment_ = 0;
  // Both maps go by address.
  std::map<uint64_t, Segment> segments_;
  std::map<uint64_t, Region> allocations_;
  // The device and address of each segment that takes small allocations.
  std::set<std::pair<int, uint64_t>> open_segments_;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_MEMORY_HEAP_H_
