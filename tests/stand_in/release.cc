// The calls that only some releases have.

#include "tests/stand_in/books.h"

namespace npulink::stand_in {

#ifdef STAND_IN_HAS_910
bool IsBefore910() { return false; }
#else
bool IsBefore910() { return true; }
#endif

extern "C" {

#ifdef STAND_IN_HAS_900
int aclrtMemGetAddressRange(void* pointer, void** base, size_t* size) {
  return Lacks(__func__) ? kNotSupported
                         : InContext([&] { return FindRange(pointer, base, size); });
}
#endif

#ifdef STAND_IN_HAS_910
int aclrtGetPhyDevIdByLogicDevId(int32_t device, int32_t* physical);
int aclrtGetPhyDevIdByUserDevId(int32_t device, int32_t* physical) {
  return Lacks(__func__) ? kNotSupported : aclrtGetPhyDevIdByLogicDevId(device, physical);
}
#endif

}  // extern "C"

}  // namespace npulink::stand_in
