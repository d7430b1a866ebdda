// The client halves of the device back ends, by name.

#ifndef NPULINK_DRIVER_REGISTRY_EXPORTERS_H_
#define NPULINK_DRIVER_REGISTRY_EXPORTERS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "driver/exporter.h"

namespace npulink::driver {

absl::StatusOr<std::unique_ptr<Exporter>> OpenExporter(absl::string_view name,
                                                       const ExporterOptions& options);

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_REGISTRY_EXPORTERS_H_
