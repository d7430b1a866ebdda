#include "client/core/exports.h"

#include "client/core/replay.h"
#include "proto/ipc/status_macros.h"

namespace npulink::internal {

absl::StatusOr<Exports::Segment> Exports::Hold(const DeviceRange& memory) {
  const std::pair key(memory.range.address, memory.range.length);
  if (!ids_.contains(key)) {
    ASSIGN_OR_RETURN(std::shared_ptr<const SharedMemory> shared, sharing_.Export(memory));
    const uint64_t id = ids_[key] = heap_.NewSegmentId();
    segments_[id] = {id, std::move(shared)};
  }
  Segment& segment = segments_.at(ids_.at(key));
  ++segment.regions;
  return segment;
}

std::shared_ptr<const SharedMemory> Exports::Drop(uint64_t segment) {
  const auto found = segments_.find(segment);
  if (found == segments_.end() || --found->second.regions != 0) return nullptr;
  std::shared_ptr<const SharedMemory> memory = std::move(found->second.memory);
  ids_.erase({memory->range.address, memory->range.length});
  segments_.erase(found);
  return memory;
}

void Exports::Record(SessionRecord& record) const {
  for (const auto& [id, segment] : segments_) record.segments[id] = segment.memory.get();
}

}  // namespace npulink::internal
