// A session's labels. call.proto describes the calls.

#ifndef NPULINK_DAEMON_CALLS_LABEL_TABLE_H_
#define NPULINK_DAEMON_CALLS_LABEL_TABLE_H_

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "npulink/v1/call.pb.h"
#include "proto/ipc/records.h"

namespace npulink::daemon {

class LabelTable {
 public:
  absl::Status Publish(uint32_t endpoint, const v1::Call::Label& label);
  void Retract(uint32_t endpoint, const std::string& name) { labels_.erase({endpoint, name}); }
  absl::StatusOr<v1::Reply> LookUp(uint32_t endpoint, const std::string& name) const;
  absl::Status Consume(uint32_t endpoint, const v1::Call::Label& label,
                       ipc::ConsumedLabels& consumed);

  void Forget(uint32_t endpoint);

 private:
  struct Label {
    uint64_t id = 0;
    std::string value;
  };

  // The entries go by endpoint and name.
  std::map<std::pair<uint32_t, std::string>, Label> labels_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_CALLS_LABEL_TABLE_H_
