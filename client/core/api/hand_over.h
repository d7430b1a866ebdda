// Checks the options of offers and claims, and makes each one task. The daemons do the rest.

#ifndef NPULINK_CLIENT_CORE_API_HAND_OVER_H_
#define NPULINK_CLIENT_CORE_API_HAND_OVER_H_

#include <memory>
#include <string>

#include "client/core/api/operation_state.h"
#include "npulink/hand_over.h"

namespace npulink::internal {

// Gives the text by which daemons compare the contents of two caches, if the layout fits the cache.
absl::StatusOr<std::string> FormatOf(const KvLayout& layout, const RegionTable::CacheShape& shape);

absl::StatusOr<std::shared_ptr<OperationState>> StartOffer(
    const std::shared_ptr<SessionImpl>& session, uint32_t endpoint, const OfferOptions& options);
absl::StatusOr<std::shared_ptr<OperationState>> StartClaim(
    const std::shared_ptr<SessionImpl>& session, uint32_t endpoint, const ClaimOptions& options);

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_API_HAND_OVER_H_
