// The older names of LLM-DataDist's roles and options, with its codes.

#ifndef NPULINK_CANN_GE_LLM_ENGINE_TYPES_H_
#define NPULINK_CANN_GE_LLM_ENGINE_TYPES_H_

#include "external/ge_common/api_error_codes.h"
#include "ge/llm_error_codes.h"

namespace llm {

constexpr char kPrompt[] = "Prompt";
constexpr char kDecoder[] = "Decoder";

constexpr char LLM_OPTION_BUF_POOL_CFG[] = "llm.BufPoolCfg";
constexpr char LLM_OPTION_CLUSTER_INFO[] = "llm.ClusterInfo";
constexpr char LLM_OPTION_ENABLE_SWITCH_ROLE[] = "llm.EnableSwitchRole";
constexpr char LLM_OPTION_OUTPUT_MAX_SIZE[] = "llm.OutputMaxSize";
constexpr char LLM_OPTION_ROLE[] = "llm.Role";
constexpr char LLM_OPTION_SYNC_KV_CACHE_WAIT_TIME[] = "llm.SyncKvCacheWaitTime";

}  // namespace llm

#endif  // NPULINK_CANN_GE_LLM_ENGINE_TYPES_H_
