/* Programs get memset_s and memcpy_s through the HCOMM headers: from the securec library where it
 * is on the include path, and else from here. */

#ifndef NPULINK_CANN_HCOMM_HCOMM_SECUREC_H_
#define NPULINK_CANN_HCOMM_HCOMM_SECUREC_H_

#if __has_include(<securec.h>)
#include <securec.h>
#else

#include <errno.h>
#include <string.h>

#ifndef EOK
#define EOK 0
#endif

typedef int errno_t;

/* As in Annex K of C11, a refused call still overwrites the whole destination. */
static inline errno_t memset_s(void* dest, size_t destMax, int c, size_t count) {
  if (!dest) return EINVAL;
  memset(dest, c, count > destMax ? destMax : count);
  return count > destMax ? ERANGE : EOK;
}

static inline errno_t memcpy_s(void* dest, size_t destMax, const void* src, size_t count) {
  if (!dest) return EINVAL;
  if (!src || count > destMax) {
    memset(dest, 0, destMax);
    return src ? ERANGE : EINVAL;
  }
  memmove(dest, src, count);
  return EOK;
}

#endif

#endif /* NPULINK_CANN_HCOMM_HCOMM_SECUREC_H_ */
