/* What HcommThreadResGetInfo gives. */

#ifndef NPULINK_CANN_HCCL_HCCL_RES_H_
#define NPULINK_CANN_HCCL_HCCL_RES_H_

#include "hccl/hccl_types.h"
#include "hcomm/hcomm_res_defs.h"

/* An aclrtStream. */
typedef void* ThreadResTypeStream;

#endif /* NPULINK_CANN_HCCL_HCCL_RES_H_ */
