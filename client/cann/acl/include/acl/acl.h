/* ACL on npulink. Only the calls that are implemented are declared: see docs/vendor/acl.md. */

#ifndef NPULINK_CANN_ACL_ACL_H_
#define NPULINK_CANN_ACL_ACL_H_

#include "acl/acl_rt.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Optional: every call works without it. `configPath` is null or names a JSON file, whose settings
 * have no effect. A repeat gives ACL_ERROR_REPEAT_INITIALIZE and does no harm. */
ACL_FUNC_VISIBILITY aclError aclInit(const char* configPath);
/* Releases nothing. A repeat gives ACL_ERROR_REPEAT_FINALIZE. */
ACL_FUNC_VISIBILITY aclError aclFinalize(void);

#ifdef __cplusplus
}
#endif

#endif /* NPULINK_CANN_ACL_ACL_H_ */
