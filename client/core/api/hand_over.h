// Checks the options of offers and claims, and makes each one task. The daemons do the rest.

#ifndef NPULINK_CLIENT_CORE_API_HAND_OVER_H_
#define NPULINK_CLIENT_CORE_API_HAND_OVER_H_

#include <string>

#include "client/core/memory/region_table.h"
#include "npulink/npulink.h"

namespace npulink::internal {

// Gives the text by which daemons compare the contents of two caches, if the layout fits the cache.
absl::StatusOr<std::string> FormatOf(const npulink_kv_layout* layout,
                                     const RegionTable::CacheShape& shape);

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_API_HAND_OVER_H_
