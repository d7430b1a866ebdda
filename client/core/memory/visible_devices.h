// The devices that a process sees, under the ids by which it sees them.

#ifndef NPULINK_CLIENT_CORE_MEMORY_VISIBLE_DEVICES_H_
#define NPULINK_CLIENT_CORE_MEMORY_VISIBLE_DEVICES_H_

#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "npulink/session.h"

namespace npulink::internal {

class VisibleDevices {
 public:
  VisibleDevices() = default;
  // `setting` is $ASCEND_RT_VISIBLE_DEVICES: the node's ids of those that become 0, 1 and so on. It
  // ends at its first entry that is no device or a repeat. If it is blank, all keep their ids.
  VisibleDevices(const std::vector<DeviceInfo>& of_node, absl::string_view setting);
  // As a runtime numbers them: device N has the Nth physical id.
  static VisibleDevices ByPhysicalId(const std::vector<DeviceInfo>& of_node,
                                     const std::vector<int>& physical_ids);

  const std::vector<DeviceInfo>& list() const { return list_; }
  // The id that the daemon knows it by. kHostMemory stays as it is.
  absl::StatusOr<int> NodeId(int id) const;

 private:
  std::vector<DeviceInfo> list_;
  // The ids are in the order of the list.
  std::vector<int> node_ids_;
  bool restricted_ = false;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_MEMORY_VISIBLE_DEVICES_H_
