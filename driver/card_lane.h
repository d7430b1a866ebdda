// Reads between the cards of two nodes, over the cards' own network ports.
//
// The source describes some of its memory in a grant, and the destination's card reads it. An error
// of kAborted only says that these bytes are to be staged this time, and is no fault.

#ifndef NPULINK_DRIVER_CARD_LANE_H_
#define NPULINK_DRIVER_CARD_LANE_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "driver/spans.h"

namespace npulink::driver {

struct CardLaneOptions {
  // Peers call this address of the host, at some of these ports, to set links up.
  std::string host_ip;
  std::vector<uint16_t> ports;
  // The entries go by physical id.
  std::map<int, std::string> card_ips;
  uint8_t traffic_class = 0;
  uint8_t service_level = 0;
};

// It joins one process's memory on one card to the same on another node.
class CardLink {
 public:
  virtual ~CardLink() = default;

  // Only a job may call this. It returns when no more is written, and soon after `stop` says so.
  virtual absl::Status Read(absl::string_view grant, absl::Span<const Span> to,
                            absl::FunctionRef<bool()> stop) = 0;

  // Any thread may call these. Until a link is proven, its caller checks what it has read.
  virtual bool proven() const = 0;
  virtual void Judge(const absl::Status& verdict) = 0;
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_CARD_LANE_H_
