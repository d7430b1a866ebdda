#include "client/core/memory/heap.h"

#include <unistd.h>

#include <iterator>

#include "absl/strings/str_cat.h"
#include "proto/base/mapping.h"
#include "proto/base/status_macros.h"

namespace npulink::internal {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kSharedSegmentBytes = base::kHugePageBytes;
constexpr size_t kLargestSmallBytes = kSharedSegmentBytes / 2;

uint64_t AddressOf(const Heap::Segment& segment) { return segment.memory->address; }

// The value with the greatest key that is not above the address, or null.
template <typename T>
const T* AtOrBelow(const std::map<uint64_t, T>& by_address, uint64_t address) {
  const auto above = by_address.upper_bound(address);
  return above == by_address.begin() ? nullptr : &std::prev(above)->second;
}

}  // namespace

absl::StatusOr<Heap::Allocation> Heap::Allocate(int device, size_t bytes, uint64_t region_id) {
  const auto place = [&](Segment& segment, uint64_t offset) {
    const Region region{region_id,
                        {AddressOf(segment) + offset, bytes},
                        segment.id,
                        offset,
                        !segment.memory->key.empty()};
    allocations_.emplace(region.range.address, region);
    ++segment.held;
    return Allocation{region, ++segment.live == 1 ? &segment : nullptr};
  };

  const bool small = bytes <= kLargestSmallBytes;
  for (auto open = open_segments_.lower_bound({device, 0});
       small && open != open_segments_.end() && open->first == device; ++open) {
    Segment& segment = segments_.at(open->second);
    if (const auto offset = segment.spans.Allocate(bytes)) return place(segment, *offset);
  }

  const auto page = static_cast<size_t>(getpagesize());
  const size_t size = small ? kSharedSegmentBytes : (bytes + page - 1) / page * page;
  ASSIGN_OR_RETURN(Segment* const segment, AddSegment(device, size));
  if (small) open_segments_.emplace(device, AddressOf(*segment));
  return place(*segment, *segment->spans.Allocate(bytes));
}

absl::StatusOr<Heap::Retired> Heap::Retire(uint64_t address) {
  const auto allocation = allocations_.extract(address);
  if (!allocation) {
    return absl::InvalidArgumentError(absl::StrCat(
        "0x", absl::Hex(address),
        " is not the start of memory that this session allocated, or is already free"));
  }
  const Region& region = allocation.mapped();
  Segment& segment = segments_.at(address - region.segment_offset);
  const bool last = --segment.live == 0;
  if (last) open_segments_.erase({segment.memory->device, AddressOf(segment)});
  return Retired{region, last};
}

void Heap::Reclaim(const Region& allocation) {
  const auto entry = segments_.find(allocation.range.address - allocation.segment_offset);
  Segment& segment = entry->second;
  segment.spans.Free(allocation.segment_offset, allocation.range.length);
  if (--segment.held == 0) segments_.erase(entry);
}

absl::StatusOr<Region> Heap::Locate(Range range) const {
  const Segment* segment = AtOrBelow(segments_, range.address);
  if (segment == nullptr || range.address - AddressOf(*segment) >= segment->memory->length) {
    return Region{.range = range};
  }
  const Region* allocation = AtOrBelow(allocations_, range.address);
  const uint64_t end =
      allocation == nullptr ? 0 : allocation->range.address + allocation->range.length;
  if (range.address >= end) {
    return absl::InvalidArgumentError(absl::StrCat("the memory at 0x", absl::Hex(range.address),
                                                   " was freed, or lies between allocations"));
  }
  if (range.length > end - range.address) {
    return absl::InvalidArgumentError(
        absl::StrCat("the ", range.length, " bytes at 0x", absl::Hex(range.address),
                     " run past the end of their allocation, which has ", end - range.address,
                     " bytes from there"));
  }
  return Region{.id = allocation->id,
                .range = range,
                .segment = segment->id,
                .segment_offset = range.address - AddressOf(*segment),
                .opaque = allocation->opaque};
}

std::optional<int> Heap::DeviceHolding(uint64_t address) const {
  if (Locate({address, 1}).value_or(Region()).segment == 0) return std::nullopt;
  return AtOrBelow(segments_, address)->device;
}

std::vector<uint64_t> Heap::OpaqueAllocations() const {
  std::vector<uint64_t> addresses;
  for (const auto& [address, region] : allocations_) {
    if (region.opaque) addresses.push_back(address);
  }
  return addresses;
}

void Heap::Record(MemoryRecord& record) const {
  for (const auto& [address, segment] : segments_) {
    if (segment.live > 0) record.segments[segment.id] = segment.memory.get();
  }
  for (const auto& [address, region] : allocations_) record.allocations.push_back(region);
}

absl::StatusOr<Heap::Segment*> Heap::AddSegment(int device, size_t bytes) {
  ASSIGN_OR_RETURN(std::unique_ptr<driver::SharedMemory> memory, exporter_.Create(device, bytes));
  Segment segment{NewSegmentId(), std::move(memory), SpanAllocator(bytes, kAlignment), device};
  const uint64_t address = AddressOf(segment);
  return &segments_.emplace(address, std::move(segment)).first->second;
}

}  // namespace npulink::internal
