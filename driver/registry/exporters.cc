#include "driver/registry/exporters.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "driver/ascend/ascend_exporter.h"
#include "driver/host/host_exporter.h"

namespace npulink::driver {

absl::StatusOr<std::unique_ptr<Exporter>> OpenExporter(absl::string_view name,
                                                       const ExporterOptions& options) {
  for (const auto& [known, open] : {
           std::pair("host", &OpenHostExporter),
           std::pair("ascend", &OpenAscendExporter),
       }) {
    if (name == known) return open(options);
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "npulinkd runs the driver '", name, "', which this library lacks; use the daemon's own"));
}

}  // namespace npulink::driver
