#ifndef NPULINK_CLIENT_CORE_ELEMENT_TYPE_H_
#define NPULINK_CLIENT_CORE_ELEMENT_TYPE_H_

#include <string>

namespace npulink::internal {

// NumPy's and torch's name for a type that goes by several: "bfloat16" for "BF16". Any other name
// stays as it is.
std::string CanonicalElementType(const std::string& name);

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_ELEMENT_TYPE_H_
