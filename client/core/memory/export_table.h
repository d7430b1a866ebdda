// Device memory that the application allocated for itself, which is shared with the daemon for as
// long as any of it is registered. Not thread-safe.

#ifndef NPULINK_CLIENT_CORE_MEMORY_EXPORT_TABLE_H_
#define NPULINK_CLIENT_CORE_MEMORY_EXPORT_TABLE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "client/core/memory/heap.h"
#include "driver/exporter.h"

namespace npulink::internal {

class ExportTable {
 public:
  struct Segment {
    uint64_t id = 0;
    std::shared_ptr<const driver::SharedMemory> memory;
    size_t regions = 0;
    // These are the address and the length that were asked for.
    std::pair<uint64_t, uint64_t> wanted = {};
  };

  ExportTable(driver::Exporter& exporter, Heap& heap) : exporter_(exporter), heap_(heap) {}

  // Counts one more region in the memory. If that is its first, the daemon has yet to import it.
  absl::StatusOr<Segment> Hold(const driver::DeviceRange& memory);
  // Counts one fewer, if the segment is one of these. The last gives the memory, to be kept until
  // the daemon has released it.
  std::shared_ptr<const driver::SharedMemory> Drop(uint64_t segment);
  void Record(MemoryRecord& record) const;

 private:
  driver::Exporter& exporter_;
  Heap& heap_;
  std::map<uint64_t, Segment> segments_;
  // The entries go by address and length.
  std::map<std::pair<uint64_t, uint64_t>, uint64_t> ids_;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_MEMORY_EXPORT_TABLE_H_
