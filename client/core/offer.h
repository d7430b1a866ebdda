// The offering end of a hand-over. The daemon keeps it; here it is one task that lasts.

#ifndef NPULINK_CLIENT_CORE_OFFER_H_
#define NPULINK_CLIENT_CORE_OFFER_H_

#include <cstdint>
#include <memory>

#include "client/core/operation_state.h"
#include "npulink/hand_over.h"

namespace npulink::internal {

absl::StatusOr<std::shared_ptr<OperationState>> StartOffer(
    const std::shared_ptr<Attachment>& attachment, uint32_t endpoint, const OfferOptions& options);

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_OFFER_H_
