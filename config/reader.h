// Reads numa_config.json. It never resolves a name or contacts an address.

#ifndef NPULINK_CONFIG_READER_H_
#define NPULINK_CONFIG_READER_H_

#include <string>

#include "absl/strings/string_view.h"
#include "config/cluster.h"
#include "config/diagnostic.h"

namespace npulink::config {

class JsonValue;
class Report;

// `file` only labels the diagnostics.
Reading<Description> ParseDescription(absl::string_view bytes, const std::string& file);
Reading<Description> LoadDescription(const std::string& path);
// For a tree that is already parsed. The result means nothing if the report has failed.
Description ReadDescription(Report& report, const JsonValue& root);

// The same file as strict, canonical JSON. Unknown keys are kept, and comments are not.
Reading<std::string> FormatDescription(absl::string_view bytes, const std::string& file);

// The bytes of a file within the size limit.
Reading<std::string> LoadBytes(const std::string& path);

}  // namespace npulink::config

#endif  // NPULINK_CONFIG_READER_H_
