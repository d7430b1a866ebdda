// Shares memory as sealed memfds, whichever device it counts against.

#ifndef NPULINK_DRIVER_HOST_HOST_EXPORTER_H_
#define NPULINK_DRIVER_HOST_HOST_EXPORTER_H_

#include <memory>

#include "driver/exporter.h"

namespace npulink::driver {

std::unique_ptr<Exporter> OpenHostExporter(const ExporterOptions& options);

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_HOST_HOST_EXPORTER_H_
