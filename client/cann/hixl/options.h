// Checks the arguments of Initialize, and keeps the few that have an effect.

#ifndef NPULINK_CLIENT_CANN_HIXL_OPTIONS_H_
#define NPULINK_CLIENT_CANN_HIXL_OPTIONS_H_

#include <cstddef>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "graph/ascend_string.h"

namespace npulink::hixl {

using Options = std::map<ge::AscendString, ge::AscendString>;

struct Settings {
  // Empty for an engine that is only a client.
  std::string listen_name;
  bool auto_connect = false;
  bool stage_unregistered = true;
  // Peers may reach all of the process's memory. Only a buffer pool that is named gives this.
  bool serve_unregistered = false;
  size_t connect_threads = 2;
  size_t connect_queue_capacity = 128;
};

absl::StatusOr<Settings> ParseSettings(absl::string_view engine, const Options& options);

// The endpoint at which the named engine listens; empty if the name has no port above 0.
absl::StatusOr<std::string> ListenNameOf(absl::string_view engine);

}  // namespace npulink::hixl

#endif  // NPULINK_CLIENT_CANN_HIXL_OPTIONS_H_
