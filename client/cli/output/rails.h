// How tables say whether payload is encrypted.

#ifndef NPULINK_CLIENT_CLI_OUTPUT_RAILS_H_
#define NPULINK_CLIENT_CLI_OUTPUT_RAILS_H_

#include <set>
#include <string>

#include "npulink/v1/operator.pb.h"

namespace npulink::cli {

inline std::string Protection(const v1::RailInfo& rail) {
  if (!rail.up()) return "-";
  return rail.encrypted() ? "encrypted" : "clear";
}

// A link within a node has no rails.
inline std::string Protection(const google::protobuf::RepeatedPtrField<v1::RailInfo>& rails) {
  std::set<std::string> kinds;
  for (const v1::RailInfo& rail : rails) {
    if (rail.up()) kinds.insert(Protection(rail));
  }
  if (kinds.size() > 1) return "mixed";
  return kinds.empty() ? "-" : *kinds.begin();
}

}  // namespace npulink::cli

#endif  // NPULINK_CLIENT_CLI_OUTPUT_RAILS_H_
