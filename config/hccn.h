// Reads hccn.conf, which gives the RoCE addresses of one host's cards.

#ifndef NPULINK_CONFIG_HCCN_H_
#define NPULINK_CONFIG_HCCN_H_

#include <map>
#include <string>

#include "absl/strings/string_view.h"
#include "config/diagnostic.h"

namespace npulink::config {

// By physical device id.
using CardAddresses = std::map<int, IpAddress>;

// `file` only labels the diagnostics. A line that cannot be used is skipped, with a warning.
Reading<CardAddresses> ParseHccnConf(absl::string_view bytes, const std::string& file);

}  // namespace npulink::config

#endif  // NPULINK_CONFIG_HCCN_H_
