/* ACL on npulink. Only the calls that are implemented are declared: see docs/compatibility.md. */

#ifndef NPULINK_CANN_ACL_ACL_H_
#define NPULINK_CANN_ACL_ACL_H_

#include "acl/acl_rt.h"

#endif /* NPULINK_CANN_ACL_ACL_H_ */
