// Shares device memory by IPC key. A process without the runtime can still share host memory.

#ifndef NPULINK_DRIVER_ASCEND_ASCEND_EXPORTER_H_
#define NPULINK_DRIVER_ASCEND_ASCEND_EXPORTER_H_

#include <memory>

#include "driver/exporter.h"

namespace npulink::driver {

std::unique_ptr<Exporter> OpenAscendExporter(const ExporterOptions& options);

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_ASCEND_ASCEND_EXPORTER_H_
