#include "client/core/memory/visible_devices.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace npulink::internal {

VisibleDevices::VisibleDevices(const std::vector<DeviceInfo>& of_node, absl::string_view setting)
    : restricted_(!absl::StripAsciiWhitespace(setting).empty()) {
  if (!restricted_) {
    list_ = of_node;
    for (const DeviceInfo& device : of_node) node_ids_.push_back(device.id);
    return;
  }
  for (const absl::string_view entry : absl::StrSplit(setting, ',')) {
    int id = 0;
    if (!absl::SimpleAtoi(entry, &id) || std::ranges::count(node_ids_, id) != 0) break;
    const auto device = std::ranges::find(of_node, id, &DeviceInfo::id);
    if (device == of_node.end()) break;
    list_.emplace_back(*device).id = static_cast<int>(node_ids_.size());
    node_ids_.push_back(id);
  }
}

VisibleDevices VisibleDevices::ByPhysicalId(const std::vector<DeviceInfo>& of_node,
                                            const std::vector<int>& physical_ids) {
  VisibleDevices visible;
  for (int id = 0; id < std::ssize(physical_ids); ++id) {
    const auto device = std::ranges::find(of_node, physical_ids[id], &DeviceInfo::physical_id);
    if (device == of_node.end()) continue;
    visible.list_.emplace_back(*device).id = id;
    visible.node_ids_.push_back(device->id);
  }
  return visible;
}

absl::StatusOr<int> VisibleDevices::NodeId(int id) const {
  if (id == kHostMemory) return id;
  const auto device = std::ranges::find(list_, id, &DeviceInfo::id);
  if (device != list_.end()) return node_ids_[device - list_.begin()];
  const auto print_id = [](std::string* out, const DeviceInfo& known) {
    absl::StrAppend(out, known.id);
  };
  return absl::InvalidArgumentError(
      absl::StrCat("there is no device ", id,
                   restricted_ ? "; ASCEND_RT_VISIBLE_DEVICES leaves " : "; this node has ",
                   list_.empty() ? "none" : absl::StrJoin(list_, ", ", print_id)));
}

}  // namespace npulink::internal
