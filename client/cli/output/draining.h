// How far a drain is, in the words of `drain` and `status`.

#ifndef NPULINK_CLIENT_CLI_OUTPUT_DRAINING_H_
#define NPULINK_CLIENT_CLI_OUTPUT_DRAINING_H_

#include <string>

#include "absl/strings/str_cat.h"
#include "client/cli/output/text.h"
#include "npulink/v1/operator.pb.h"

namespace npulink::cli {

inline std::string LeftToDrain(const v1::DrainInfo& drain) {
  return absl::StrCat(Counted(drain.transfers(), "transfer"), ", ",
                      Counted(drain.offers(), "offer"), " and ", Counted(drain.claims(), "claim"));
}

// Of a daemon that is draining.
inline std::string DrainStage(const v1::DrainInfo& drain) {
  if (drain.stage() == v1::DrainInfo::GRACE) return "waiting for the links to fall quiet";
  if (drain.stage() == v1::DrainInfo::DRAINED) return "nothing is in flight";
  if (drain.transfers() + drain.offers() + drain.claims() == 0) return "waiting for work in flight";
  return "waiting for " + LeftToDrain(drain);
}

}  // namespace npulink::cli

#endif  // NPULINK_CLIENT_CLI_OUTPUT_DRAINING_H_
