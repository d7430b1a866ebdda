// The clusters of one link or unlink call.

#ifndef NPULINK_CLIENT_CANN_DATADIST_BATCH_H_
#define NPULINK_CLIENT_CANN_DATADIST_BATCH_H_

#include <cstdint>
#include <string>
#include <vector>

#include "client/cann/datadist/links.h"
#include "llm_datadist/llm_datadist.h"

namespace npulink::datadist {

struct BatchResult {
  // That of the last cluster that failed, or of the call if it was refused as a whole.
  ge::Status code = ge::SUCCESS;
  // One for each cluster; none if the call was refused.
  std::vector<ge::Status> codes;
  // Empty on success.
  std::string causes;
};

BatchResult LinkClusters(Links& links, const std::vector<llm_datadist::ClusterInfo>& clusters,
                         int32_t timeout_ms);
BatchResult UnlinkClusters(Links& links, const std::vector<llm_datadist::ClusterInfo>& clusters,
                           int32_t timeout_ms, bool force);

}  // namespace npulink::datadist

#endif  // NPULINK_CLIENT_CANN_DATADIST_BATCH_H_
