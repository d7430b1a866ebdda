#include "daemon/calls/label_table.h"

#include "absl/strings/str_cat.h"

namespace npulink::daemon {
namespace {

constexpr size_t kMaxLabelNameBytes = 512;
constexpr size_t kMaxLabelValueBytes = 1024;

}  // namespace

absl::Status LabelTable::Publish(uint32_t endpoint, const v1::Call::Label& label) {
  if (label.name().size() > kMaxLabelNameBytes || label.value().size() > kMaxLabelValueBytes) {
    return absl::InvalidArgumentError(absl::StrCat("a label's name may have ", kMaxLabelNameBytes,
                                                   " bytes, and its value ", kMaxLabelValueBytes));
  }
  if (labels_.size() >= ipc::kMaxLabels && !labels_.contains({endpoint, label.name()})) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a process may have ", ipc::kMaxLabels, " labels or cache keys; remove some"));
  }
  labels_[{endpoint, label.name()}] = {label.id(), label.value()};
  return absl::OkStatus();
}

absl::StatusOr<v1::Reply> LabelTable::LookUp(uint32_t endpoint, const std::string& name) const {
  const auto found = labels_.find({endpoint, name});
  if (found == labels_.end()) return absl::NotFoundError("the other end has no such label");
  v1::Reply reply;
  reply.set_value(found->second.value);
  return reply;
}

absl::Status LabelTable::Consume(uint32_t endpoint, const v1::Call::Label& label,
                                 ipc::ConsumedLabels& consumed) {
  const auto found = labels_.find({endpoint, label.name()});
  if (found == labels_.end() || found->second.value != label.value()) return absl::OkStatus();
  if (!consumed.Append(found->second.id)) {
    return absl::ResourceExhaustedError("the other end has not caught up with its consumed labels");
  }
  labels_.erase(found);
  return absl::OkStatus();
}

void LabelTable::Forget(uint32_t endpoint) {
  const auto first = labels_.lower_bound({endpoint, ""});
  auto last = first;
  while (last != labels_.end() && last->first.first == endpoint) ++last;
  labels_.erase(first, last);
}

}  // namespace npulink::daemon
