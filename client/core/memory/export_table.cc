#include "client/core/memory/export_table.h"

#include "proto/base/status_macros.h"

namespace npulink::internal {

absl::StatusOr<ExportTable::Segment> ExportTable::Hold(const driver::DeviceRange& memory) {
  const std::pair key(memory.address, memory.length);
  if (!ids_.contains(key)) {
    ASSIGN_OR_RETURN(std::shared_ptr<const driver::SharedMemory> shared, exporter_.Export(memory));
    const uint64_t id = ids_[key] = heap_.NewSegmentId();
    segments_[id] = {.id = id, .memory = std::move(shared), .wanted = key};
  }
  Segment& segment = segments_.at(ids_.at(key));
  ++segment.regions;
  return segment;
}

std::shared_ptr<const driver::SharedMemory> ExportTable::Drop(uint64_t segment) {
  const auto found = segments_.find(segment);
  if (found == segments_.end() || --found->second.regions != 0) return nullptr;
  std::shared_ptr<const driver::SharedMemory> memory = std::move(found->second.memory);
  ids_.erase(found->second.wanted);
  segments_.erase(found);
  return memory;
}

void ExportTable::Record(MemoryRecord& record) const {
  for (const auto& [id, segment] : segments_) record.segments[id] = segment.memory.get();
}

}  // namespace npulink::internal
