// A problem with a file, and where it is.

#ifndef NPULINK_CONFIG_DIAGNOSTIC_H_
#define NPULINK_CONFIG_DIAGNOSTIC_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "config/cluster.h"

namespace npulink::config {

// Its strings are valid UTF-8 without control characters.
struct Diagnostic {
  enum class Severity : uint8_t { kWarning, kError };

  // `file:line:column: error: path: cause`
  std::string ToString() const;

  Severity severity = Severity::kError;
  std::string file;
  // Zero if the problem is with the file as a whole.
  Position position;
  // Such as cluster[0].cluster_nodes[1].port; empty for the text or the top level.
  std::string path;
  std::string cause;
  // The offending line, or the part of a long one around the position, and the position's index in
  // it, in characters.
  std::string excerpt;
  uint32_t excerpt_column = 0;
};

// What reading a file gave. There is a value unless there is an error.
template <typename Value>
struct Reading {
  std::optional<Value> value;
  // In file order.
  std::vector<Diagnostic> diagnostics;
};

}  // namespace npulink::config

#endif  // NPULINK_CONFIG_DIAGNOSTIC_H_
