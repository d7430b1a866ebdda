#include "daemon/session/segment.h"

#include <utility>

#include "proto/base/status_macros.h"

namespace npulink::daemon {

absl::Status Segment::Charge(Account& account, uint64_t size) {
  size_ = size;
  ASSIGN_OR_RETURN(bytes_, account.Take(Quota::kMemory,
                                        size - (memory_ != nullptr ? memory_->shared_bytes() : 0)));
  ASSIGN_OR_RETURN(allocation_, account.Take(Quota::kAllocations));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Segment>> Segment::ByDescriptor(const Importer& importer,
                                                               const v1::Segment& wanted,
                                                               base::UniqueFd descriptor) {
  auto segment = std::make_shared<Segment>();
  RETURN_IF_ERROR(segment->Charge(importer.account, wanted.size()));
  ASSIGN_OR_RETURN(segment->memory_,
                   importer.devices.Import(wanted.device(), std::move(descriptor), wanted.size()));
  return segment;
}

absl::StatusOr<std::shared_ptr<Segment>> Segment::ByKey(const Importer& importer,
                                                        const v1::Segment& wanted,
                                                        driver::DeviceContext& context) {
  auto segment = std::make_unique<Segment>();
  ASSIGN_OR_RETURN(segment->memory_,
                   importer.devices.ImportByKey(context, wanted.device(), wanted.key(),
                                                wanted.size(), importer.session.user));
  RETURN_IF_ERROR(segment->Charge(importer.account, wanted.size()));
  // Closing the import blocks, and its last holder may be a loop.
  return std::shared_ptr<Segment>(
      segment.release(),
      [device = importer.session.device, owner = importer.session.id](Segment* unused) {
        device->Submit({.owner = owner, .on_device = true},
                       [closed = std::unique_ptr<Segment>(unused)](driver::DeviceContext&) {});
      });
}

}  // namespace npulink::daemon
