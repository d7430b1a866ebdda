// The types and codes that LLM-DataDist takes from namespace ge.

#ifndef NPULINK_CANN_GE_LLM_ENGINE_TYPES_H_
#define NPULINK_CANN_GE_LLM_ENGINE_TYPES_H_

#include "external/ge_common/api_error_codes.h"
#include "ge/llm_error_codes.h"

#endif  // NPULINK_CANN_GE_LLM_ENGINE_TYPES_H_
