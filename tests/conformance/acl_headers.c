/* The build fails unless the ACL headers are plain C. */

#include <acl/acl.h>

_Static_assert(ACL_MEMCPY_DEFAULT == 4, "programs pass the kinds as numbers too");
