// The calls that only some releases have. Each build of the stand-in has its own STAND_IN_RELEASE.

#include "tests/stand_in/books.h"

namespace npulink::stand_in {

int Release() { return STAND_IN_RELEASE; }

extern "C" {

#if STAND_IN_RELEASE >= 900
int aclrtMemGetAddressRange(void* pointer, void** base, size_t* size) {
  return Lacks(__func__) ? kNotSupported
                         : InContext([&] { return FindRange(pointer, base, size); });
}
#endif

#if STAND_IN_RELEASE >= 910
int aclrtGetPhyDevIdByLogicDevId(int32_t device, int32_t* physical);
int aclrtGetPhyDevIdByUserDevId(int32_t device, int32_t* physical) {
  return Lacks(__func__) ? kNotSupported : aclrtGetPhyDevIdByLogicDevId(device, physical);
}
#endif

}  // extern "C"

}  // namespace npulink::stand_in
