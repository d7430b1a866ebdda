#include "driver/host/host_exporter.h"

#include "proto/base/mapping.h"
#include "proto/base/status_macros.h"

namespace npulink::driver {
namespace {

struct MappedMemory final : SharedMemory {
  base::Mapping mapping;
};

class HostExporter final : public Exporter {
 public:
  absl::StatusOr<std::unique_ptr<SharedMemory>> Create(int device, size_t bytes) override {
    auto memory = std::make_unique<MappedMemory>();
    ASSIGN_OR_RETURN(memory->memfd, base::CreateSealedMemory("npulink-memory", bytes));
    ASSIGN_OR_RETURN(memory->mapping, base::Mapping::OfSealedMemory(memory->memfd.get(), bytes));
    memory->device = device;
    memory->address = reinterpret_cast<uintptr_t>(memory->mapping.data());
    memory->length = bytes;
    return memory;
  }
};

}  // namespace

std::unique_ptr<Exporter> OpenHostExporter(const ExporterOptions& /*options*/) {
  return std::make_unique<HostExporter>();
}

}  // namespace npulink::driver
