// Makes memory ready for transfers as it is registered, so that the first one is as fast as any.

#ifndef NPULINK_CLIENT_CORE_MEMORY_PAGES_H_
#define NPULINK_CLIENT_CORE_MEMORY_PAGES_H_

#include "absl/status/status.h"
#include "npulink/selection.h"

namespace npulink::internal {

// Faults the pages in. Refuses memory that the staging thread could not copy.
absl::Status PreparePrivatePages(Range range);

// Moves the part of a segment onto huge pages, where the kernel can. The contents stay.
void PrepareSharedPages(Range range);

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_MEMORY_PAGES_H_
